package pipeline

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

// commit is what the inbox has said of a delivery.
type commit struct {
	// keep is nil if the handler has not committed.
	keep func() error
}

// NoteCommit is for the inbox, to say that the handler has committed. If the outputs then fail, keep is
// called before the delivery goes to its recoverer, and its copy says so. A nil keep says that the handler has not.
func NoteCommit(ctx context.Context, keep func() error) {
	if _, d := deliveryIn(ctx); d != nil {
		d.commit.Store(&commit{keep})
	}
}

func (d *Delivery) keepRecord() error {
	if c := d.commit.Load(); c != nil && c.keep != nil {
		return c.keep()
	}
	return nil
}

// withCommitHeader leaves the header as it was if the delivery has not reached the inbox.
func (d *Delivery) withCommitHeader(edit func(amqp.Table)) func(amqp.Table) {
	c := d.commit.Load()
	if c == nil {
		return edit
	}
	return func(headers amqp.Table) {
		if edit != nil {
			edit(headers)
		}
		if delete(headers, header.Committed); c.keep != nil {
			headers[header.Committed] = "true"
		}
	}
}
