package inbox_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
)

func ack(msg *message.Message) error { msg.Ack(); return nil }

func TestAcks(t *testing.T) {
	suite{
		"are left to the router, which publishes the outputs first": func(f *fixture) {
			h := middleware.Retry{}.Middleware(f.wrap(chargeThen(ack)))
			for range 2 {
				msg := f.newMessage("a")
				outputs, err := h(msg)
				require.NoError(f, err)
				require.Len(f, outputs, 1)
				require.False(f, flow.Closed(msg.Acked()))
			}
			f.requireCharges(1)
		},

		"in manual mode commit, also for a duplicate": func(f *fixture) {
			h := middleware.ManualAck(f.wrap(chargeThen(ack)))
			require.Equal(f, f.deliver(h, "a")[0].UUID, f.deliver(h, "a")[0].UUID)
			f.requireCharges(1)
		},

		"in manual mode do not count before the commit": func(f *fixture) {
			once, msg := f.open(inbox.Config{}), f.newMessage("a")
			h := once.Middleware(chargeThen(func(msg *message.Message) error { msg.Ack(); return errDeclined }))
			_ = f.fail(middleware.ManualAck(h), msg, unmarked)
			require.False(f, flow.Closed(msg.Acked()))
			f.requireRolledBack(once)
		},

		"in manual mode may come after the handler has returned": func(f *fixture) {
			once := f.open(inbox.Config{})
			settleLater := func(verdict func(*message.Message)) error {
				handled, result := make(chan *message.Message, 1), make(chan error, 1)
				h := middleware.ManualAck(once.Middleware(func(msg *message.Message) ([]*message.Message, error) {
					handled <- msg
					return nil, nil
				}))
				go func() { _, err := h(f.newMessage("a")); result <- err }()
				msg := testbroker.Receive(f, handled)
				_, err := charge(msg)
				require.NoError(f, err)
				verdict(msg)
				return testbroker.Receive(f, result)
			}
			require.Equal(f, requeue, markOf(settleLater(func(msg *message.Message) { msg.Nack() })))
			require.Equal(f, permanent, markOf(settleLater(func(msg *message.Message) { middleware.Reject(msg, errDeclined) })))
			f.requireCharges(0)
			require.NoError(f, settleLater(func(msg *message.Message) { msg.Ack() }))
			f.requireCharges(1)
		},

		"in manual mode that never come roll back": func(f *fixture) {
			once := f.open(inbox.Config{})
			_ = f.fail(middleware.ManualAck(once.Middleware(charge)), f.withTimeout(f.newMessage("a")), unmarked)
			f.requireRolledBack(once)
		},

		"that come first do not keep duplicates from being skipped": func(f *fixture) {
			h := middleware.AckFirst(1)(f.wrap(charge))
			require.Equal(f, f.deliver(h, "a")[0].UUID, f.deliver(h, "a")[0].UUID)
			f.requireCharges(1)
		},
	}.run(t)
}
