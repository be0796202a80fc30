package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/text"
)

const (
	maxEntryText = 2000
	// recordTimeout keeps a log that cannot be written from holding up the action's own report.
	recordTimeout = 10 * time.Second
)

// Entry is one action in the log. It never holds a message's body.
type Entry struct {
	// At is when the action ended.
	At time.Time `json:"at"`
	// By is the name that the operator's tool gave. The broker does not check it.
	By string `json:"by"`
	// Action is that of an Order, or one on messages such as "replay", "edit", "drop" or "import".
	Action string `json:"action"`
	Queue  string `json:"queue"`
	// Selection says which messages were asked for, and Detail what else, such as a rate or a destination. Both are for people.
	Selection string `json:"selection,omitempty"`
	Detail    string `json:"detail,omitempty"`
	Reason    string `json:"reason,omitempty"`
	// Count is the messages that were acted on, or the replicas that obeyed an order.
	Count int `json:"count"`
	// Error says why the action was not whole, if it was not.
	Error string `json:"error,omitempty"`
}

// storedEntry is a stored format.
type storedEntry Entry

func (storedEntry) Type() string { return "spillway.log.v1" }

func (e storedEntry) Validate() error {
	if e.Action == "" || e.At.IsZero() {
		return errors.New("an entry needs an action and a time")
	}
	return nil
}

// Record adds an entry to the log, and declares the log if it is missing. Orders record themselves.
// A zero At is now, and each text is cut to 2,000 bytes.
//
// An action that was interrupted belongs in the log too, so Record goes on when ctx has ended, for up to ten seconds.
func (c *Client) Record(ctx context.Context, entry Entry) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
	defer cancel()
	e := storedEntry(entry)
	if e.At.IsZero() {
		e.At = time.Now().UTC()
	}
	for _, field := range []*string{&e.By, &e.Action, &e.Queue, &e.Selection, &e.Detail, &e.Reason, &e.Error} {
		*field = text.Cut(*field, maxEntryText)
	}
	if err := e.Validate(); err != nil {
		return err
	}
	err := c.bus.Append(ctx, transport.Log, e)
	if transport.IsMissing(err) || errors.Is(err, broker.ErrUnroutable) {
		if err = c.bus.Declare(ctx, transport.Log); err == nil {
			err = c.bus.Append(ctx, transport.Log, e)
		}
	}
	if err != nil {
		return fmt.Errorf("this action is not in the fleet's log: %w", err)
	}
	return nil
}

// Log returns the newest entries, up to limit, the oldest first. Its time depends on limit, and not on the log's length.
func (c *Client) Log(ctx context.Context, limit int) ([]Entry, error) {
	if limit <= 0 {
		return nil, fmt.Errorf("the limit is %d, and must be positive", limit)
	}
	var entries, older []Entry
	visit := func(d amqp.Delivery) {
		var e storedEntry
		if err := transport.Decode(d, &e); err != nil {
			c.ignore(err)
			return
		}
		older = append(older, Entry(e))
	}
	span, err := c.bus.ReadLast(ctx, transport.Log, visit)
	// Marks, malformed entries and gaps take up offsets too, so one step back may not be enough.
	for before, step := span.First, int64(limit); err == nil; step = 2 * min(step, span.Last) {
		if entries, older = append(older, entries...), nil; len(entries) >= limit || before <= 0 {
			return entries[max(len(entries)-limit, 0):], nil
		}
		from := max(before-step, 0)
		err = c.bus.ReadBetween(ctx, transport.Log, from, before, visit)
		before = from
	}
	if transport.IsMissing(err) {
		return nil, nil
	}
	return nil, err
}
