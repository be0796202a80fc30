package spillwaytest_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
	"github.com/spillway/spillway/spillwaytest"
)

// payments returns messages whose account is the first letter of their UUID.
func payments(uuids ...string) (all []*message.Message) {
	for _, uuid := range uuids {
		msg := message.NewMessage(uuid, nil)
		msg.Metadata.Set("account", uuid[:1])
		all = append(all, msg)
	}
	return all
}

// books applies the payments for which fails returns nil.
type books struct {
	fails func(*message.Message) error

	mu      sync.Mutex
	applied []string
}

func (b *books) apply(msg *message.Message) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.fails(msg)
	if err == nil {
		b.applied = append(b.applied, msg.UUID)
	}
	return err
}

func (b *books) of(account string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.applied), func(uuid string) bool { return !strings.HasPrefix(uuid, account) })
}

func failing(uuids ...string) *books {
	return &books{fails: func(msg *message.Message) error {
		if slices.Contains(uuids, msg.UUID) && len(msg.Payload) == 0 {
			return errDown
		}
		return nil
	}}
}

func tell(t *testing.T, change func(*preset.Settings), handler message.NoPublishHandlerFunc) *spillwaytest.Story {
	k := kit()
	change(&k.Settings)
	story, router := k.Story(t), message.NewDefaultRouter(nil)
	router.AddMiddleware(story.Middleware)
	router.AddConsumerHandler("ledger", "payments", story.Subscriber(), handler)
	story.Start(router)
	return story
}

func holding(limit int) func(*preset.Settings) {
	return func(s *preset.Settings) { s.OrderBy, s.HoldKeys, s.Concurrency = "account", limit, 4 }
}

// This is the story in docs/testing.md.
func TestALaterPaymentWaitsForOneThatIsParked(t *testing.T) {
	ledger := failing("A3")
	story := tell(t, holding(100), ledger.apply)

	story.Publish("payments", payments("A1", "A2", "A3", "A4", "B1")...)
	assert.Equal(t, []string{"A3", "A4"}, story.Pending("payments"))
	story.Advance(time.Minute)
	parked := story.Parked()
	require.Len(t, parked, 1)
	assert.Equal(t, []any{"A3", "error.queue", recoverer.Exhausted, 3}, []any{parked[0].Message.UUID, parked[0].Destination, parked[0].Kind, parked[0].Attempts})
	story.Publish("payments", payments("A5", "B2")...)
	assert.Equal(t, []spillwaytest.HeldKey{{Key: "A", By: "A3", Behind: []string{"A4", "A5"}}}, story.Held("payments"))
	assert.Equal(t, []string{"B1", "B2"}, ledger.of("B"))

	story.Replay("A3")
	story.Advance(time.Minute)
	assert.Len(t, story.Held("payments"), 1, "a replay that fails leaves the key held")
	story.ReplayEdited("A3", []byte("mended"))
	assert.Equal(t, []string{"A1", "A2", "A3", "A4", "A5"}, ledger.of("A"))
	assert.Empty(t, story.Held("payments"))
	assert.Empty(t, story.Parked())
}

func TestWithoutHoldKeysTheKeyGoesOn(t *testing.T) {
	ledger := failing("A1")
	story := tell(t, holding(0), ledger.apply)
	story.Publish("payments", payments("A1", "A2")...)
	story.Advance(time.Minute)
	story.ReplayEdited("A1", []byte("mended"))
	assert.Equal(t, []string{"A2", "A1"}, ledger.of("A"))
}

func TestTheLimitOfHeldKeysPausesUntilADropFreesOne(t *testing.T) {
	ledger := failing("A1", "B1")
	story := tell(t, holding(1), ledger.apply)
	story.Publish("payments", payments("A1", "A2")...)
	story.Advance(time.Minute)
	story.Publish("payments", payments("B1")...)
	story.Publish("payments", payments("C1")...)
	story.Advance(time.Hour)
	assert.Equal(t, []string{"B1", "C1"}, story.Pending("payments"))

	story.Drop("A1")
	story.Advance(time.Hour)
	assert.Equal(t, []string{"A2", "C1"}, slices.Concat(ledger.of("A"), ledger.of("C")))
	assert.Equal(t, []spillwaytest.HeldKey{{Key: "B", By: "B1"}}, story.Held("payments"))
}

func TestAReplayBehindABacklogEndsThePauseAtTheLimitOfHeldKeys(t *testing.T) {
	ledger := failing("A1", "B1")
	story := tell(t, func(s *preset.Settings) { holding(1)(s); s.Prefetch = 4 }, ledger.apply)
	story.Publish("payments", payments("A1", "A2")...)
	story.Advance(time.Minute)
	story.Publish("payments", payments("B1")...)
	story.Advance(time.Hour)
	story.Publish("payments", payments("C1", "C2", "C3", "C4", "C5")...)

	story.ReplayEdited("A1", []byte("mended"))
	story.Advance(time.Hour)
	assert.Equal(t, []string{"A1", "A2"}, ledger.of("A"))
	assert.Equal(t, []spillwaytest.HeldKey{{Key: "B", By: "B1"}}, story.Held("payments"))
}

func TestTimePassesOnlyWhenTheTestSaysSo(t *testing.T) {
	calls := 0
	ledger := &books{fails: func(*message.Message) error {
		if calls++; calls == 1 {
			return errDown
		}
		return nil
	}}
	story := tell(t, func(s *preset.Settings) {
		s.Retry.MaxAttempts, s.DelayedRetry, s.RateLimit = 1, []time.Duration{time.Hour}, 1
	}, ledger.apply)
	story.Publish("payments", payments("A1", "A2", "A3")...)
	assert.Empty(t, ledger.of("A"))
	story.Advance(time.Second)
	assert.Equal(t, []string{"A2"}, ledger.of("A"))

	story.Pause("ledger")
	story.Advance(time.Hour - 2*time.Second)
	story.Resume("ledger")
	assert.Equal(t, []string{"A1"}, story.Pending("payments"))
	story.Advance(time.Second)
	assert.Equal(t, []string{"A2", "A3", "A1"}, ledger.of("A"))
}

func TestABatchFillsAndWaitsOnTheStorysClock(t *testing.T) {
	var sizes []int
	story := tell(t, func(*preset.Settings) {}, middleware.Batch{Size: 3, Wait: time.Minute}.Handler(func(_ context.Context, msgs []*message.Message) error {
		sizes = append(sizes, len(msgs))
		return nil
	}))
	story.Publish("payments", payments("A1", "A2", "A3", "A4", "A5")...)
	assert.Equal(t, []int{3}, sizes)
	story.Advance(time.Minute)
	assert.Equal(t, []int{3, 2}, sizes)
}

func TestAVerdictThatTheTestGivesIsSeenByTheNextStep(t *testing.T) {
	kept := make(chan *message.Message, 2)
	story := tell(t, func(s *preset.Settings) { s.AcknowledgeMode = preset.AckManual }, func(msg *message.Message) error {
		kept <- msg
		return nil
	})
	story.Publish("payments", payments("A1", "A2")...)
	assert.Len(t, story.Pending("payments"), 2)
	(<-kept).Ack()
	middleware.Reject(<-kept, errDown)
	assert.Empty(t, story.Pending("payments"))
	assert.Len(t, story.Parked(), 1)
}

func TestOutputsReachTheRoutersOtherHandlers(t *testing.T) {
	for _, mode := range []preset.AckMode{preset.AckAuto, preset.AckNone} {
		k := kit()
		k.Settings.AcknowledgeMode = mode
		story, router := k.Story(t), message.NewDefaultRouter(nil)
		router.AddMiddleware(story.Middleware)
		router.AddHandler("charge", "orders", story.Subscriber(), "receipts", story.Publisher(), func(msg *message.Message) ([]*message.Message, error) {
			return payments("R" + msg.UUID), nil
		})
		mail, archive := failing(), failing()
		router.AddConsumerHandler("mail", "receipts", story.SubscriberFor("mail"), mail.apply)
		router.AddConsumerHandler("archive", "receipts", story.SubscriberFor("archive"), archive.apply)
		story.Start(router)

		story.Publish("orders", payments("7")...)
		assert.Equal(t, []string{"R7", "R7"}, slices.Concat(mail.of("R"), archive.of("R")), mode)
		assert.Len(t, story.Published("receipts"), 1)
	}
}

func TestACallThatMiddlewareSkipsIsNotCounted(t *testing.T) {
	k := kit()
	k.Middleware = []message.HandlerMiddleware{func(message.HandlerFunc) message.HandlerFunc {
		return func(*message.Message) ([]*message.Message, error) { return nil, nil }
	}}
	assert.Equal(t, spillwaytest.Result{Outcome: recoverer.Handled, Attempts: 1}, run(t, k, returning(errDown)))
}
