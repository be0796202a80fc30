package inbox_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/outbox"
)

// replay sends a parked message back with the headers that a replay gives it.
func (w *watched) replay(parked amqp091.Delivery, edited bool) {
	header.AddReplay(parked.Headers, header.ReadFailure(parked.Headers), header.Replay{At: time.Now(), Edited: edited})
	header.ResetBudget(parked.Headers)
	w.broker.Publish("", w.Orders, amqp091.Publishing{Headers: parked.Headers, Body: parked.Body})
}

// requireOwnCopyIsParked has the handler put the message off twice, as putOff does, and then charge.
func (w *watched) requireOwnCopyIsParked(putOff message.HandlerFunc) {
	w.outputTopic = w.Orders
	var calls atomic.Int32
	w.serve(func(msg *message.Message) ([]*message.Message, error) {
		if calls.Add(1) <= 2 {
			return putOff(msg)
		}
		return chargeOnly(msg)
	})
	w.broker.Publish("", w.Orders, orders(1, 1)...)
	var parked amqp091.Delivery
	for round := range 2 {
		parked = w.broker.Take(w.Topology.DeadLetter.Queue, 1)[0]
		require.Contains(w, parked.Headers[header.Exception], "the handler's own copy")
		require.EqualValues(w, round+1, calls.Load())
		w.replay(parked, false)
	}
	w.replay(parked, false)
	w.awaitHandled(4)
	w.requireCharges(1)
}

func returnsCopy(msg *message.Message) ([]*message.Message, error) {
	return message.Messages{msg.Copy()}, nil
}

func TestAHandlersOwnCopyIsParkedAndItsReplayHandled(t *testing.T) {
	suite{
		"when it is returned": watching(func(w *watched) { w.requireOwnCopyIsParked(returnsCopy) }),

		"on Watermill's subscriber": watching(func(w *watched) {
			w.stock = true
			w.requireOwnCopyIsParked(returnsCopy)
		}),

		"when it is scheduled in the outbox": watching(func(w *watched) {
			box, err := outbox.New(w.Context(), w.db, outbox.Config{Dialect: outbox.Dialect(w.dialect)})
			require.NoError(w, err)
			publisher, err := w.newPreset(w.settings).NewPublisher()
			require.NoError(w, err)
			ended := make(chan error, 1)
			go func() { ended <- box.Relay(w.Context(), publisher) }()
			w.Cleanup(func() { require.NoError(w, <-ended) })
			w.requireOwnCopyIsParked(func(msg *message.Message) ([]*message.Message, error) {
				later := msg.Copy()
				delay.Message(later, delay.For(time.Millisecond))
				return nil, box.Publisher(inbox.Tx(msg.Context())).Publish(w.Orders, later)
			})
		}),
	}.runTogether(t)
}

// parkAfterCommit returns the parked copy of an order whose receipt was unroutable, and then makes the receipt's queue.
func (w *watched) parkAfterCommit(h message.HandlerFunc) amqp091.Delivery {
	w.broker.DeleteQueue(w.Receipts)
	w.serve(h)
	w.broker.Publish("", w.Orders, orders(1, 1)...)
	parked := w.broker.Take(w.Topology.Error.Queue, 1)[0]
	require.Equal(w, "true", parked.Headers[header.Committed])
	w.broker.DeclareQueue(w.Receipts, nil)
	return parked
}

func TestAMessageThatIsParkedAfterItsCommit(t *testing.T) {
	suite{
		"is charged once and sends its output when it is replayed after the retention": watching(func(w *watched) {
			w.config.Retention = 5 * time.Second
			parked := w.parkAfterCommit(charge)
			w.deliver(w.open(inbox.Config{Retention: w.config.Retention}).Middleware(func(*message.Message) ([]*message.Message, error) { return nil, nil }), "later")
			w.open(inbox.Config{Retention: time.Second}) // for its frequent clean-up
			testbroker.Eventually(w, "a later row has expired", func() bool { return w.count("spillway_inbox WHERE message_id = 'later'") == 0 })

			w.replay(parked, true)
			receipts := w.broker.Take(w.Receipts, 1)
			w.requireEachOnce(1, receipts)
			require.NotContains(w, receipts[0].Headers, header.Committed)
			w.awaitLog("An edited message is skipped as a duplicate")
			require.Equal(w, 0, w.count("spillway_inbox WHERE expires_at > '"+time.Now().AddDate(0, 1, 0).Format(time.DateTime)+"'"), "rows that are kept")
		}),

		"no longer says so once its row is deleted and its handler fails": watching(func(w *watched) {
			var declines atomic.Bool
			parked := w.parkAfterCommit(chargeThen(func(*message.Message) error {
				if declines.Load() {
					return errDeclined
				}
				return nil
			}))
			declines.Store(true)
			w.exec("DELETE FROM spillway_inbox")
			w.replay(parked, false)
			require.NotContains(w, w.broker.Take(w.Topology.Error.Queue, 1)[0].Headers, header.Committed)
		}),
	}.runTogether(t)
}
