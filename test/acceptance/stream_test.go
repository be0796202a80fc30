package acceptance

import (
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

func (f *fixture) useStream(offset string) {
	f.config.Queue.Arguments, f.settings.Prefetch = table{"x-queue-type": "stream"}, 10
	if offset != "" {
		f.config.Consume.Arguments = table{"x-stream-offset": offset}
	}
}

func TestAStreamsRetriesStayInTheProcess(t *testing.T) {
	t.Parallel()
	for name, inConfig := range map[string]bool{"as configured": true, "unknown to the config": false} {
		t.Run(name, func(t *testing.T) {
			onEachSubscriber(t, func(t *testing.T, f *fixture) {
				f.useStream("first")
				if !inConfig {
					f.config.Queue.Arguments = nil
					f.DeclareQueue(f.queue, table{"x-queue-type": "stream", "x-max-age": "7D", "x-max-length-bytes": int64(20_000_000_000)})
				}
				f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{0, 10 * ms}
				f.start(func(msg *message.Message) error {
					switch {
					case msg.UUID == "failing":
						return errDown
					case msg.UUID == "requeued" && len(f.callsOf(msg.UUID)) < 5:
						return middleware.Requeue(errDown)
					}
					return nil
				})
				f.send(order("requeued"), order("failing"))
				assert.Equal(t, "requeued", f.await(recoverer.Handled, 1)[0].Message.UUID)
				assert.Equal(t, 3, f.await(recoverer.Republished, 1)[0].Attempts)

				// A copy in the stream would come before this.
				f.send(order("last"))
				assert.Equal(t, "last", f.await(recoverer.Handled, 1)[0].Message.UUID)
				assert.Len(t, f.callsOf("requeued"), 5)
				assert.Len(t, f.callsOf("failing"), 3)
			})
		})
	}
}

//ci:every-broker
func TestAStreamResumesWhereItWasAfterAReconnect(t *testing.T) {
	onEachReconnecting(t, everyDriver, func(t *testing.T, f *fixture, proxy *testbroker.Proxy) {
		f.useStream("first")
		f.settings.Concurrency = 4
		cut := make(chan struct{})
		var done ledger
		f.start(func(msg *message.Message) error {
			switch {
			case msg.UUID == "poison":
				return refuse(msg)
			case msg.UUID == "interrupted" && len(f.callsOf(msg.UUID)) == 1:
				<-cut
				return middleware.Requeue(errDown)
			}
			return done.work(0)(msg)
		})
		f.send(order("poison"))
		f.send(numbered(20)...)
		done.await(t, 20)
		f.awaitUnsettled(0)
		proxy.Down()
		f.send(order("missed"), order("interrupted"))
		proxy.Up()

		f.awaitCalls("interrupted", 1)
		done.await(t, 21)
		f.awaitUnsettled(1)
		proxy.Down()
		close(cut)
		proxy.Up()
		f.send(order("last"))
		done.await(t, 23)
		for n := range 20 {
			assert.Len(t, f.callsOf(strconv.Itoa(n)), 1)
		}
		assert.Len(t, f.callsOf("missed"), 1)
		f.Take(f.deadQueue, 1)
	})
}

func TestAStreamThatHasDeliveredNothingYetSkipsNothingInAnOutage(t *testing.T) {
	onEachReconnecting(t, bothSubscribers, func(t *testing.T, f *fixture, proxy *testbroker.Proxy) {
		f.useStream("")
		f.start(succeed)
		f.awaitStreamConsumer()
		proxy.Down()
		f.send(order("missed"))
		proxy.Up()
		assert.Equal(t, "missed", f.await(recoverer.Handled, 1)[0].Message.UUID)
	})
}

// awaitStreamConsumer reads the log, since not every broker counts the consumers of a stream.
func (f *fixture) awaitStreamConsumer() {
	if !f.driver.own {
		f.awaitLogged("Starting consuming")
	}
}

func TestAStreamThatIsDeletedAndDeclaredAgainIsReadFromItsStart(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.useStream("first")
		f.start(succeed)
		f.send(numbered(10)...)
		f.await(recoverer.Handled, 10)
		f.awaitUnsettled(0)
		f.DeleteQueue(f.queue)
		testbroker.Eventually(t, "consuming resumes", func() bool {
			return len(f.logged("Consuming has resumed")) > 0 || len(f.logged("Starting consuming")) > 1
		})
		f.send(order("new"))
		require.Equal(t, "new", f.await(recoverer.Handled, 1)[0].Message.UUID)
	})
}
