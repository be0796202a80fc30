package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/sqlstore"
	"github.com/spillway/spillway/middleware"
)

var (
	errAddedTwice     = errors.New("inbox: the middleware was added twice to this handler")
	errWrongOrder     = errors.New("inbox: the middleware must be added after the one that retries, so that each attempt has its own transaction")
	errEndedByHandler = errors.New("inbox: the handler must not commit or roll back the transaction")
	errNacked         = errors.New("the handler nacked the message")
)

// entry is one attempt of one message.
type entry struct {
	inbox *Inbox
	route *route
	msg   *message.Message
	row   row
	// state is nil unless the preset or Retry makes the attempts. Only they can postpone a message.
	state *attempt.State
	// cameBack is set for a copy that the handler has made of an earlier message with this ID.
	cameBack bool

	// A claim sets duplicate with the outputs that are stored, or refusal if the handler cannot be called now.
	duplicate bool
	stored    []byte
	refusal   error

	// unit has the transaction that Tx returns, or is nil while the message is on its way to a batch.
	unit atomic.Pointer[unit]
	// usedTx is set by Tx, inBatch by JoinBatch, and batchCommitted by Transact.
	usedTx, inBatch, batchCommitted atomic.Bool
}

type entryKey struct{}

func entryIn(ctx context.Context) *entry {
	e, _ := ctx.Value(entryKey{}).(*entry)
	return e
}

// runAlone calls h in a transaction of the message's own.
func (e *entry) runAlone(ctx context.Context, h message.HandlerFunc) ([]*message.Message, error) {
	u := &unit{inbox: e.inbox, entries: []*entry{e}}
	defer u.end() // also after a panic or a Goexit
	ctx, err := u.open(ctx)
	switch err = cmp.Or(err, e.refusal); {
	case err != nil:
		return nil, err
	case e.duplicate:
		u.close()
		return e.restoreOutputs(ctx)
	}

	outputs, err := e.call(ctx, h)
	u.detach(outputs)
	switch {
	case e.inBatch.Load():
		return outputs, err
	case err != nil:
		return nil, u.rollBack(ctx, err)
	}
	if len(outputs) > 0 {
		pipeline.RemoveBookkeeping(ctx, outputs)
		if e.stored, err = encodeOutputs(outputs); err != nil {
			return nil, err
		}
	}
	if err := u.commit(ctx); err != nil {
		return nil, err
	}
	if u.close(); e.duplicate {
		return e.restoreOutputs(ctx)
	}
	e.noteCommit(ctx, outputs)
	return outputs, nil
}

// call gives the handler a twin of the message, so that an ack cannot reach the broker before the commit.
func (e *entry) call(ctx context.Context, h message.HandlerFunc) ([]*message.Message, error) {
	ctx = attempt.WithRecord(context.WithValue(ctx, entryKey{}, e), e)
	ctx, retriedInside := flow.WatchAttempts(ctx, e.msg)
	twin := message.NewMessageWithContext(ctx, e.msg.UUID, e.msg.Payload)
	twin.Metadata = e.msg.Metadata

	outputs, err := h(twin)
	// A CQRS processor returns nil for a message with no name, which is then parked, and must not be on record for its replay.
	err = cmp.Or(err, attempt.FailedCallIn(ctx))
	switch {
	case retriedInside():
		// A message that was parked in there would look handled, and its replay would be skipped.
		return nil, middleware.Permanent(errWrongOrder)
	case flow.Closed(twin.Nacked()):
		return nil, middleware.Requeue(cmp.Or(err, errNacked))
	}
	return outputs, err
}

// foundOnRecord is for a message whose row has been committed.
func (e *entry) foundOnRecord(stored []byte) {
	if e.cameBack {
		e.refusal = middleware.Permanent(errCameBack)
		return
	}
	e.duplicate, e.stored = true, stored
	e.logger().Debug("Skipping a duplicate message", e.logFields())
	e.noteIgnoredEdit()
}

func (e *entry) restoreOutputs(ctx context.Context) ([]*message.Message, error) {
	// The outputs keep the context's values, such as a trace. An ack cancels it, and can come before they are published.
	outputs, err := decodeOutputs(context.WithoutCancel(ctx), e.stored)
	if err != nil {
		return nil, middleware.Permanent(fmt.Errorf("inbox: the message has been handled, but its stored outputs cannot be read: %w", err))
	}
	e.noteCommit(ctx, outputs)
	e.resumeExpiry(ctx)
	return outputs, nil
}

// header reads the delivery, since the preset keeps its own headers out of the metadata.
func (e *entry) header(name string) string {
	if raw := pipeline.RawFrom(e.msg.Context()); raw != nil {
		return header.String(raw.Headers[name])
	}
	return ""
}

func (e *entry) logger() watermill.LoggerAdapter {
	if e.inbox.config.Logger == nil && e.state != nil {
		return e.state.Reporter.Logger
	}
	return e.inbox.logger
}

func (e *entry) logFields() watermill.LogFields {
	return watermill.LogFields{"handler": e.row.handler, "message_id": sqlstore.Label(e.row.messageID)}
}
