package outbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/sqlstore"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/middleware"
)

const (
	// maxName is the most bytes that AMQP allows in a routing key or a message's ID.
	maxName = 255
	// One INSERT takes messages until it has this many, or this many bytes.
	insertRows  = 100
	insertBytes = 256 << 10
)

// Publisher returns a message.Publisher that stores messages in tx. They are sent if and only if tx commits.
// Return any error of its Publish, and roll tx back. Its Close does nothing.
//
// Publish runs under the context of its first message. It stores each message's UUID, or a new one
// if that is empty, its metadata, its payload, and the OpenTelemetry trace of its context.
// A message with the metadata of Watermill's package delay is not sent before its time, and holds back no other until then.
//
// If a message is one that no broker would take, Publish stores none. The error names
// the cause, is marked [middleware.Permanent], and is a preset.ErrRefused.
func (o *Outbox) Publisher(tx Tx) message.Publisher { return txPublisher{o, tx} }

type txPublisher struct {
	box *Outbox
	tx  Tx
}

func (txPublisher) Close() error { return nil }

func (p txPublisher) Publish(topic string, messages ...*message.Message) error {
	if err := checkTx(p.tx); err != nil {
		return err
	}
	if len(messages) == 0 {
		return nil
	}
	rows := make([]newRow, len(messages))
	for i, msg := range messages {
		if msg == nil {
			return middleware.Permanent(errors.New("outbox: a message is nil"))
		}
		var err error
		if rows[i], err = p.box.rowFor(topic, msg); err != nil {
			err = fmt.Errorf("outbox: cannot publish message %q: %w", text.Cut(msg.UUID, 64), err)
			return middleware.Permanent(broker.Mark(err, broker.ErrRefused))
		}
	}
	if err := p.box.table.insert(messages[0].Context(), p.tx, rows); err != nil {
		return fmt.Errorf("outbox: cannot store a message: %w", err)
	}

	now := time.Now()
	p.box.lastStored.Store(&now)
	select {
	case p.box.stored <- struct{}{}:
	default:
	}
	return nil
}

// newRow is a message that is ready to be stored.
type newRow struct {
	*message.Message
	topic    string
	metadata []byte
	// orderKey is a digest, so that keys of any length and any bytes fit an index. It is nil for no key.
	orderKey any
	wait     time.Duration
}

func (o *Outbox) rowFor(topic string, original *message.Message) (row newRow, err error) {
	msg := original.Copy()
	if msg.UUID == "" {
		msg.UUID = watermill.NewUUID()
	}
	injectTrace(original.Context(), msg.Metadata)
	row = newRow{Message: msg, topic: topic}
	if key := msg.Metadata[o.orderBy]; o.orderBy != "" && key != "" {
		digest := sha256.Sum256([]byte(key))
		row.orderKey = digest[:]
	}

	switch {
	case len(topic) > maxName:
		return row, fmt.Errorf("its topic is longer than %d bytes", maxName)
	case len(msg.UUID) > maxName:
		return row, fmt.Errorf("its UUID is longer than %d bytes", maxName)
	}
	row.wait, err = waitOf(msg.Metadata, time.Now())
	if err = cmp.Or(err, wire.CheckLimits(msg.Metadata, msg.Payload)); err != nil {
		return row, err
	}
	row.metadata, err = json.Marshal(sqlstore.MetadataOf(msg.Metadata))
	return row, err
}

// injectTrace writes the span of ctx in place of any that the message was copied with. The relay has no other way to learn of it.
func injectTrace(ctx context.Context, metadata message.Metadata) {
	if trace.SpanContextFromContext(ctx).IsValid() {
		delete(metadata, "tracestate")
		propagation.TraceContext{}.Inject(ctx, propagation.MapCarrier(metadata))
		propagation.Baggage{}.Inject(ctx, propagation.MapCarrier(metadata))
	}
}

func (t *table) insert(ctx context.Context, tx Tx, rows []newRow) error {
	const into = "INSERT INTO {schema}{table} (state, topic, uuid, order_key, due_at, wake_at, metadata, payload) VALUES "
	const values = "(?, ?, ?, ?, {later}, {later}, ?, ?)"
	for len(rows) > 0 {
		var args []any
		n := 0
		for size := 0; n < min(len(rows), insertRows) && size < insertBytes; n++ {
			row := rows[n]
			state, dueIn, wakeIn := ready, int64(0), any(nil)
			if row.wait > 0 {
				dueIn = row.wait.Milliseconds() + 1 // rounded up
				state, wakeIn = scheduled, dueIn
			}
			args = append(args, string(state), []byte(row.topic), []byte(row.UUID), row.orderKey, dueIn, wakeIn, row.metadata, []byte(row.Payload))
			size += len(row.metadata) + len(row.Payload)
		}
		if _, err := tx.ExecContext(ctx, t.sql(into+values+strings.Repeat(", "+values, n-1)), args...); err != nil {
			return err
		}
		rows = rows[n:]
	}
	return nil
}
