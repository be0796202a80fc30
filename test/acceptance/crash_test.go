package acceptance

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

const (
	crashJobEnv = "SPILLWAY_TEST_CRASH_JOB"
	crashCode   = 9
)

type crashJob struct {
	URL, Queue string
	Settings   preset.Settings
}

// runCrashingConsumer is the child process. It prints each ID that it handles, dies of a guilty one, and stops when its input ends.
func runCrashingConsumer(encoded string) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	var job crashJob
	check(json.Unmarshal([]byte(encoded), &job))
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(job.URL), job.Settings, nil)
	check(err)
	subscriber, err := rabbit.NewSubscriber()
	check(err)
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("handler", job.Queue, subscriber, func(msg *message.Message) error {
		if strings.HasPrefix(msg.UUID, "guilty") {
			<-time.After(20 * time.Millisecond) // so that others run beside it
			syscall.Exit(crashCode)
		}
		if strings.HasPrefix(msg.UUID, "flaky") && middleware.AttemptFromCtx(msg.Context()) == 1 {
			return errDown
		}
		<-time.After(2 * time.Millisecond)
		_, err := fmt.Println(msg.UUID)
		return err
	})
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	check(router.Run(ctx))
	syscall.Exit(0)
}

// runChild runs the consumer until it crashes or done is closed.
func (f *fixture) runChild(handled *ledger, done <-chan struct{}) (crashed bool) {
	job, err := json.Marshal(crashJob{f.URL, f.queue, f.settings})
	assert.NoError(f.t, err)
	child := exec.CommandContext(f.t.Context(), os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), crashJobEnv+"="+string(job)), os.Stderr
	input, _ := child.StdinPipe()
	output, _ := child.StdoutPipe()
	if !assert.NoError(f.t, child.Start()) {
		return false
	}
	exited := make(chan struct{})
	defer close(exited)
	go func() {
		select {
		case <-done:
			_ = input.Close()
		case <-exited:
		}
	}()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		handled.add(lines.Text())
	}
	var exit *exec.ExitError
	return errors.As(child.Wait(), &exit) && exit.ExitCode() == crashCode
}

func TestOnlyTheMessageThatKillsTheProcessIsParked(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		const limit = 2
		if f.config.Queue.Arguments["x-queue-type"] == "quorum" {
			f.config.Queue.Arguments["x-delivery-limit"] = int32(2)
		}
		f.settings.CrashLimit, f.settings.Prefetch, f.settings.Concurrency = limit, 200, 4
		suspects := f.Name("work.suspects")
		require.NoError(t, f.initialize())
		f.send(append([]amqp091.Publishing{order("guilty")}, numbered(100)...)...)

		var handled ledger
		done, crashes := make(chan struct{}), make(chan int, 1)
		go func() {
			count := 0
			for count <= limit+1 && f.runChild(&handled, done) {
				count++
			}
			crashes <- count
		}()
		handled.await(t, 100)
		f.AwaitDepth(f.errorQueue, 1)
		f.AwaitDepth(suspects, 0)
		close(done)

		assert.Equal(t, limit+1, testbroker.Receive(t, crashes))
		f.assertDepths(0, 1, 0)
		parked := f.Take(f.errorQueue, 1)[0]
		assert.Equal(t, "guilty", string(parked.Body))
		assert.Subset(t, parked.Headers, table{"spillway-kind": "crash", "spillway-queue": f.queue, "spillway-handler": "handler"})
		assert.Contains(t, parked.Headers["x-exception"], "crash limit")
	})
}

func TestAnEmptySideQueueHoldsUpNoHandler(t *testing.T) {
	f := on(t, spillways)
	f.settings.CrashLimit, f.settings.Concurrency = 2, 2
	f.Name("work.suspects")
	release := make(chan struct{})
	defer close(release)
	f.start(func(msg *message.Message) error {
		if msg.UUID == "slow" {
			<-release
		}
		return nil
	})
	f.send(order("slow"))
	// The side queue is first looked at within this time.
	for started := time.Now(); time.Since(started) < time.Second; {
		f.send(order("quick"))
		f.await(recoverer.Handled, 1)
	}
}

func TestNeitherAShutdownNorALostConnectionCountsAsACrash(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		proxy := testbroker.NewProxy(t, f.URL)
		f.config.Connection.AmqpURI = proxy.URL
		f.settings.CrashLimit, f.settings.DrainTimeout = 1, 0
		suspects := f.Name("work.suspects")
		require.NoError(t, f.initialize())
		f.send(order("innocent"))

		entered, healed := make(chan struct{}, 10), make(chan struct{})
		hang := func(msg *message.Message) error {
			entered <- struct{}{}
			select {
			case <-healed:
				return nil
			case <-msg.Context().Done():
				return errDown
			}
		}
		for round := range 3 {
			s := f.start(hang)
			testbroker.Receive(t, entered)
			restart(s, round)
		}
		s := f.start(hang)
		for range 3 {
			testbroker.Receive(t, entered)
			proxy.Down()
			proxy.Up()
		}
		testbroker.Receive(t, entered)
		close(healed)
		f.await(recoverer.Handled, 1)
		f.finish(s)
		f.assertDepths(0, 0, 0)
		f.AwaitDepth(suspects, 0)
	})
}

func TestUnderACrashLimitNoMessagesWaitStallsAnotherQueue(t *testing.T) {
	t.Parallel()
	for name, waitsAsSuspect := range map[string]bool{"a new message waits": false, "a suspect waits": true} {
		t.Run(name, func(t *testing.T) {
			f := on(t, spillways)
			f.settings.CrashLimit = 2
			requeueing, healthy := f.Name("requeueing"), f.Name("healthy")
			for _, name := range []string{"work", "requeueing", "healthy"} {
				f.Name(name + ".suspects")
			}
			require.NoError(t, f.initialize())
			f.send(order("waiting"))
			if waitsAsSuspect {
				f.getAndReturn()
			}
			s := f.prepare()
			s.router.AddConsumerHandler("waiting", f.queue, s.subscriber, func(*message.Message) error {
				return middleware.RetryAfter(errDown, 4*time.Minute)
			})
			s.router.AddConsumerHandler("requeueing", requeueing, s.subscriber, func(msg *message.Message) error {
				if len(f.callsOf(msg.UUID)) == 1 {
					return middleware.Requeue(errDown)
				}
				return nil
			})
			s.router.AddConsumerHandler("healthy", healthy, s.subscriber, succeed)
			s.run()

			f.await(recoverer.Retried, 1)
			f.Publish("", requeueing, order("requeued"))
			f.await(recoverer.Handled, 1)
			f.Publish("", healthy, numbered(10)...)
			f.await(recoverer.Handled, 10)
		})
	}
}

func TestASuspectThatHoldsUpOtherQueuesBehindALongCallIsLogged(t *testing.T) {
	f := on(t, spillways)
	f.settings.CrashLimit, f.settings.Concurrency = 2, 2
	f.Name("work.suspects")
	released := make(chan struct{})
	defer close(released)
	f.start(func(msg *message.Message) error {
		if msg.UUID == "long" {
			<-released
			return nil
		}
		return middleware.Requeue(errDown)
	})
	f.send(order("long"), order("requeued"))
	f.awaitLogged("No handler starts")
}

func TestOnlyTheSingleActiveConsumerRunsSuspects(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		f.config.Queue.Arguments["x-single-active-consumer"] = true
		f.settings.CrashLimit, f.settings.Prefetch, f.settings.DrainTimeout = 2, 20, 0
		suspects := f.Name("work.suspects")
		old := f.start(func(msg *message.Message) error {
			<-msg.Context().Done()
			return errDown
		})
		released := make(chan struct{})
		var done ledger
		f.start(func(msg *message.Message) error {
			select {
			case <-released:
			case <-msg.Context().Done():
			}
			return done.work(0)(msg)
		})
		f.send(numbered(20)...)
		f.awaitCalls("0", 1)
		old.stop()
		f.awaitCalls("0", 2)

		testbroker.Eventually(t, "suspects wait", func() bool { return f.Depth(suspects) > 0 })
		var byStandby ledger
		// The new standby looks at the side queue within this time.
		f.start(byStandby.work(0)).assertHealthyFor(time.Second)
		close(released)
		done.await(t, 20)
		assert.Zero(t, byStandby.count())
		assert.Zero(t, f.Depth(f.errorQueue))
	})
}
