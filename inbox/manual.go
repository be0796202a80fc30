package inbox

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/middleware"
)

// runManual is run for a message that nothing will ack unless the inbox does.
func (a *txAttempt) runManual(ctx context.Context, h message.HandlerFunc) ([]*message.Message, error) {
	// A second ManualAck, inside the transaction, waits for the handler's verdict and returns any but an ack as an error.
	outputs, err := a.run(ctx, middleware.ManualAck(h))
	if err == nil {
		a.msg.Ack()
	}
	return outputs, err
}

// underManualAck reports whether ctx is that of a message under middleware.ManualAck.
// It asks Reject, which looks for its verdict in the context, and sees to it that Reject gets none.
func underManualAck(ctx context.Context) bool {
	lookup := &watchedLookup{Context: ctx}
	middleware.Reject(message.NewMessageWithContext(lookup, "", nil), nil)
	return lookup.found
}

// watchedLookup is a context that hides its parent's values, and notes whether it was asked for one of them.
type watchedLookup struct {
	context.Context
	found bool
}

func (w *watchedLookup) Value(key any) any {
	w.found = w.Context.Value(key) != nil
	return nil
}
