package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
)

// consumer runs the service as a child process, and enters its calls in the ledger.
type consumer struct {
	config serviceConfig
	ledger *ledger
	log    *os.File
	// abort is called if the process ends by itself.
	abort context.CancelCauseFunc

	current *process
	// calledAt is when the latest call ended, in Unix nanoseconds.
	calledAt atomic.Int64
}

// process is one life of a consumer.
type process struct {
	command  *exec.Cmd
	requests io.Writer
	ready    chan struct{}
	vitals   chan vitals

	signalled atomic.Bool
	exited    chan struct{}
	exitErr   error
}

// start returns when a new process has subscribed.
func (c *consumer) start(ctx context.Context) error {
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

	_, err = receive(ctx, p.ready, "the consumer to subscribe")
	return err
}

func (c *consumer) follow(p *process, reports io.Reader) {
	defer close(p.exited)
	for decoder := json.NewDecoder(reports); ; {
		var r report
		if decoder.Decode(&r) != nil {
			break
		}
		switch {
		case r.Ready:
			close(p.ready)
		case r.Vitals != nil:
			p.vitals <- *r.Vitals
		case r.Call != nil:
			c.calledAt.Store(r.Call.Ended)
			c.ledger.recordCall(*r.Call)
		}
	}
	p.exitErr = p.command.Wait()
	if !p.signalled.Load() {
		c.abort(fmt.Errorf("a consumer ended by itself (%s)", p.command.ProcessState))
	}
}

func (c *consumer) ask(what request) error {
	_, err := fmt.Fprintln(c.current.requests, what)
	return err
}

func (c *consumer) measure(ctx context.Context) (vitals, error) {
	if err := c.ask(reportVitals); err != nil {
		return vitals{}, err
	}
	return receive(ctx, c.current.vitals, "the consumer's vitals")
}

// stop shuts the process down gracefully, which has to work.
func (c *consumer) stop(ctx context.Context) error {
	c.current.signal(syscall.SIGTERM)
	if _, err := receive(ctx, c.current.exited, "the consumer to shut down"); err != nil {
		return err
	}
	if c.current.exitErr != nil {
		return fmt.Errorf("the consumer did not shut down cleanly: %w", c.current.exitErr)
	}
	return nil
}

// end returns when the process has died of the signal.
func (c *consumer) end(signal syscall.Signal) {
	if c.current != nil {
		c.current.signal(signal)
		<-c.current.exited
	}
}

func (p *process) signal(signal syscall.Signal) {
	p.signalled.Store(true)
	_ = p.command.Process.Signal(signal) // it fails only if the process has ended
}
