package inbox

import (
	"context"
	"errors"
	"maps"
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

var errSecondBatch = errors.New("inbox: a message can be in one batch only, which puts it on record: do the rest in that batch's function")

func (e *entry) run(ctx context.Context, h message.HandlerFunc) ([]*message.Message, error) {
	r := e.route
	if !r.toBatch.Load() || r.mixed.Load() {
		return e.runAlone(ctx, h)
	}
	outputs, err := e.call(ctx, h)
	if e.inBatch.Load() || err != nil && !e.usedTx.Load() {
		return outputs, err
	}
	r.mixed.Store(true)
	if e.usedTx.Swap(false) {
		// Tx has given the handler a transaction that is over, so nothing was written.
		return e.runAlone(ctx, h)
	}
	// The handler has succeeded without the database, and only the record is left to write.
	return e.runAlone(ctx, func(*message.Message) ([]*message.Message, error) { return outputs, nil })
}

// JoinBatch is part of attempt.Record.
func (e *entry) JoinBatch() (group any, joined bool, _ error) {
	switch {
	case e.batchCommitted.Load():
		return nil, false, middleware.Permanent(errSecondBatch)
	case e.usedTx.Load():
		return nil, false, nil
	}
	if own := e.unit.Swap(nil); own != nil {
		own.close()
	}
	e.inBatch.Store(true)
	e.route.toBatch.Store(true)
	return e.inbox, true, nil
}

// Attach is part of attempt.Record.
func (e *entry) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, entryKey{}, e)
}

// Transact is part of attempt.Record.
func (e *entry) Transact(ctx context.Context, msgs []*message.Message, h attempt.BatchFunc) error {
	if err := e.transact(ctx, msgs, h); err != nil {
		return err
	}
	for _, msg := range msgs {
		entryIn(msg.Context()).batchCommitted.Store(true)
	}
	return nil
}

func (e *entry) transact(ctx context.Context, msgs []*message.Message, h attempt.BatchFunc) error {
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
		return u.rollBack(ctx, withoutBystanders(err))
	}
	return u.commit(ctx)
}

// withoutBystanders keeps a BatchErrors from charging messages for what has happened to their shared transaction.
func withoutBystanders(err error) error {
	var named middleware.BatchErrors
	if !errors.As(err, &named) {
		return err
	}
	hasCause := false
	for _, each := range named {
		if hasLost(each) {
			return each
		}
		hasCause = hasCause || each != nil && !isAborted(each)
	}
	if hasCause {
		maps.DeleteFunc(named, func(_ *message.Message, each error) bool { return isAborted(each) })
	}
	return err
}
