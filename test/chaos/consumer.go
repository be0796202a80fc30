package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/spillway/spillway/internal/flow"
)

// crashStatus is the exit status of a service that a message has killed. Such a service is started again at once.
const crashStatus = 70

// consumer runs the service as a child process.
type consumer struct {
	config serviceConfig
	log    *os.File
	// hear takes the reports of calls and alarms. abort is called if the process ends by itself.
	hear  func(report)
	abort context.CancelCauseFunc

	// mu keeps a signal from falling between a crash and the next process.
	mu      sync.Mutex
	current *process
	// calledAt is when the latest call ended, in Unix nanoseconds.
	calledAt atomic.Int64
}

// process is one life of a consumer.
type process struct {
	command  *exec.Cmd
	requests io.Writer
	// ready is closed when the process has subscribed, or has ended.
	ready  chan struct{}
	vitals chan vitals

	// failedStart is set before ready is closed, if mayFailStart is.
	mayFailStart, failedStart bool

	signalled bool
	exited    chan struct{}
	exitErr   error
}

// startTries is how often a start may fail in a row. Its exit code says so, and an orchestrator would try again.
const startTries = 3

// start returns when a new process has subscribed.
func (c *consumer) start(ctx context.Context) error {
	for try := 1; ; try++ {
		c.mu.Lock()
		err := c.launch()
		p := c.current
		if err == nil {
			p.mayFailStart = try < startTries
		}
		c.mu.Unlock()
		if err == nil {
			_, err = receive(ctx, p.ready, "the consumer to subscribe")
		}
		if err != nil || !p.failedStart {
			return err
		}
		log.Printf("a consumer has failed to start (%s), and is started again", p.command.ProcessState)
	}
}

func (c *consumer) process() *process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// launch is called with mu.
func (c *consumer) launch() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	config, err := json.Marshal(c.config)
	if err != nil {
		return err
	}
	p := &process{
		command: exec.Command(program, "-service", string(config)),
		ready:   make(chan struct{}),
		vitals:  make(chan vitals, 1),
		exited:  make(chan struct{}),
	}
	p.command.Stderr = c.log
	if p.requests, err = p.command.StdinPipe(); err != nil {
		return err
	}
	reports, err := p.command.StdoutPipe()
	if err != nil {
		return err
	}
	if err := p.command.Start(); err != nil {
		return err
	}
	c.current = p
	go c.follow(p, reports)
	return nil
}

func (c *consumer) follow(p *process, reports io.Reader) {
	defer close(p.exited)
	markReady := sync.OnceFunc(func() { close(p.ready) })
	defer markReady()
	for decoder := json.NewDecoder(reports); ; {
		var r report
		if decoder.Decode(&r) != nil {
			break
		}
		switch {
		case r.Ready:
			markReady()
		case r.Vitals != nil:
			p.vitals <- *r.Vitals
		case r.Call != nil:
			c.calledAt.Store(r.Call.Ended)
		}
		c.hear(r)
	}
	p.exitErr = p.command.Wait()

	c.mu.Lock()
	defer c.mu.Unlock()
	crashed := p.command.ProcessState.ExitCode() == crashStatus
	switch {
	case crashed && p.signalled:
		p.exitErr = nil
	case crashed:
		if err := c.launch(); err != nil {
			c.abort(err)
		}
	case !p.signalled && p.mayFailStart && !flow.Closed(p.ready):
		p.failedStart = true
	case !p.signalled:
		c.abort(fmt.Errorf("a consumer ended by itself (%s)", p.command.ProcessState))
	}
}

func (c *consumer) ask(what request) error {
	_, err := fmt.Fprintln(c.process().requests, what)
	return err
}

func (c *consumer) measure(ctx context.Context) (vitals, error) {
	if err := c.ask(reportVitals); err != nil {
		return vitals{}, err
	}
	return receive(ctx, c.process().vitals, "the consumer's vitals")
}

// stop shuts the process down gracefully, which has to work.
func (c *consumer) stop(ctx context.Context) error {
	p := c.claim()
	// A process that has only just started may not handle the signal yet.
	if _, err := receive(ctx, p.ready, "the consumer to subscribe"); err != nil {
		return err
	}
	p.signal(syscall.SIGTERM)
	if _, err := receive(ctx, p.exited, "the consumer to shut down"); err != nil {
		return err
	}
	if p.exitErr != nil {
		return fmt.Errorf("the consumer did not shut down cleanly: %w", p.exitErr)
	}
	return nil
}

// end returns when the process has died of the signal.
func (c *consumer) end(signal syscall.Signal) {
	if p := c.claim(); p != nil {
		p.signal(signal)
		<-p.exited
	}
}

// claim returns the process, if there is one, which is then expected to end and gets no successor.
func (c *consumer) claim() *process {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		c.current.signalled = true
	}
	return c.current
}

func (p *process) signal(signal syscall.Signal) {
	_ = p.command.Process.Signal(signal) // it fails only if the process has ended
}
