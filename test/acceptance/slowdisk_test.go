package acceptance

import (
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/recoverer"
)

// While a quorum queue cannot write, the broker keeps all but about 32 acks in the channel, and forgets them if that is closed.
func testARestartWhileTheDiskStalls(t *testing.T, node *testbroker.Node) {
	tellLog := func(t *testing.T, verb string) {
		_, err := node.Eval("sys:" + verb + "(ra_log_wal).")
		assert.NoError(t, err)
	}
	const prefetch, beforeRestart, stall = 100, 60, 500 * ms
	for name, c := range map[string]struct {
		backlog int
		orderBy string
	}{
		"with a backlog":           {backlog: 300},
		"with an ordered backlog":  {backlog: 300, orderBy: "customer"},
		"with the rest prefetched": {backlog: prefetch - 1},
		"with nothing left":        {backlog: beforeRestart},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, spillways, testbroker.Connect(t, node.URL()))
			f.config.Queue.Arguments = table{"x-queue-type": "quorum"}
			f.settings.Prefetch, f.settings.OrderBy = prefetch, c.orderBy
			require.NoError(t, f.initialize())
			orders := numbered(c.backlog + 1)
			for _, next := range orders {
				next.Headers["customer"] = "one"
			}
			f.send(orders[:c.backlog]...)

			stalled := make(chan struct{})
			s := f.start(func(*message.Message) error {
				<-stalled
				time.Sleep(2 * ms) // Slow enough that each ack has a frame of its own.
				return nil
			})
			f.AwaitDepth(f.queue, max(c.backlog-prefetch, 0))
			tellLog(t, "suspend")
			close(stalled)
			handled := f.await(recoverer.Handled, beforeRestart)
			resumed := make(chan struct{})
			time.AfterFunc(stall, func() { tellLog(t, "resume"); close(resumed) })
			s.stop()
			<-resumed

			// Whatever came back would be ahead of one more message.
			testbroker.Eventually(t, "the consumer is gone", func() bool { return f.Inspect(f.queue).Consumers == 0 })
			f.send(orders[c.backlog])
			f.start(succeed)
			for i, event := range append(handled, f.await(recoverer.Handled, len(orders)-beforeRestart)...) {
				require.Equal(t, strconv.Itoa(i), event.Message.UUID)
			}
		})
	}
}
