package acceptance

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/recoverer"
)

// A quorum queue that is electing a leader refuses messages for a moment, just as one that is full for a moment does.

func (f *fixture) declareFullForNow(queue string) (makeRoom func()) {
	empty := f.declareFilled(queue, 1)
	return func() {
		f.awaitLogged("refused a message")
		empty()
	}
}

func TestAWaitQueueThatRefusesForAMomentCostsNoRound(t *testing.T) {
	onEach(t, onV2, func(_ *testing.T, f *fixture) {
		f.settings.DelayedRetry, f.settings.RequeuePause = []time.Duration{time.Hour}, 500*ms
		wait := f.waitQueue("1h")
		s := f.start(fail)
		f.DeleteQueue(wait)
		makeRoom := f.declareFullForNow(wait)

		f.send(order("one"))
		makeRoom()
		f.await(recoverer.Delayed, 1)
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}

func TestAnOutputThatIsRefusedForAMomentCostsNoAttempt(t *testing.T) {
	onEach(t, onV2, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.RequeuePause = 1, 500*ms
		receipts := f.Name("receipts")
		makeRoom := f.declareFullForNow(receipts)
		s := f.startProducing(receipts, issueReceipt)

		f.send(order("one"))
		makeRoom()
		assert.Equal(t, 1, f.await(recoverer.Handled, 1)[0].Attempts)
		assert.Equal(t, "one", string(f.Take(receipts, 1)[0].Body))
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}

func TestOnlyTheFirstMessageWaitsForAQueueThatStaysFull(t *testing.T) {
	onEach(t, onV2, func(t *testing.T, f *fixture) {
		const total = 5
		f.settings.Retry.MaxAttempts = 1
		receipts := f.Name("receipts")
		f.declareFull(receipts)
		f.startProducing(receipts, issueReceipt)

		f.send(order("first"))
		f.await(recoverer.Republished, 1)
		waits := len(f.logged("refused a message"))
		f.send(numbered(total)...)
		f.await(recoverer.Republished, total)
		assert.Positive(t, waits)
		assert.Len(t, f.logged("refused a message"), waits)
	})
}
