package inbox

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/middleware"
)

// route learns whether a handler is a middleware.Batch, which its type does not tell.
// Until a message has reached the batch, each begins a transaction of its own, and gives that up when it joins.
type route struct {
	// toBatch is set once a message has joined a batch, and mixed once one has needed its own transaction after all.
	toBatch, mixed atomic.Bool
}

func (e *entry) run(ctx context.Context, h message.HandlerFunc) ([]*message.Message, error) {
	r := e.route
	if r.toBatch.Load() && !r.mixed.Load() {
		outputs, err := e.call(ctx, h)
		if e.inBatch.Load() || !e.usedTx.Load() && len(outputs) == 0 {
			return outputs, err
		}
		// Tx has given the handler a transaction that is over, so nothing was written.
		r.mixed.Store(true)
		e.usedTx.Store(false)
	}
	return e.runAlone(ctx, h)
}

// JoinBatch is part of attempt.Record.
func (e *entry) JoinBatch() (group any, joined bool) {
	if e.usedTx.Load() {
		return nil, false
	}
	if own := e.unit.Swap(nil); own != nil {
		own.close()
	}
	e.inBatch.Store(true)
	e.route.toBatch.Store(true)
	return e.inbox, true
}

// Attach is part of attempt.Record.
func (e *entry) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, entryKey{}, e)
}

// Transact is part of attempt.Record.
func (e *entry) Transact(ctx context.Context, msgs []*message.Message, h attempt.BatchFunc) error {
	u := &unit{inbox: e.inbox}
	defer u.end()
	// Of messages with one ID, the first stands for all.
	messageOf, seen := map[*entry]*message.Message{}, map[row]bool{}
	for _, msg := range msgs {
		if member := entryIn(msg.Context()); !seen[member.row] {
			member.duplicate, member.refusal = false, nil
			u.entries, messageOf[member], seen[member.row] = append(u.entries, member), msg, true
		}
	}
	members := slices.Clone(u.entries)
	ctx, err := u.open(ctx)
	if err != nil {
		return err
	}

	refused := middleware.BatchErrors{}
	for _, member := range members {
		if member.refusal != nil {
			refused[messageOf[member]] = member.refusal
		}
	}
	if len(refused) > 0 {
		return refused
	}
	if len(u.entries) == 0 {
		return nil
	}
	fresh := make([]*message.Message, len(u.entries))
	for i, member := range u.entries {
		fresh[i] = messageOf[member]
	}
	if err := h(u.entries[0].Attach(ctx), fresh); err != nil {
		return u.rollBack(ctx, err)
	}
	return u.commit(ctx)
}
