package errorqueue

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
)

var errMayBeNew = errors.New("messages arrived meanwhile, and the queue's priorities make it impossible to tell whether these are among them")

// DropOptions adjusts Drop.
type DropOptions struct {
	// DryRun reports what would be dropped, and changes nothing.
	DryRun bool
}

// Drop deletes the selected messages for good. They are not dead-lettered.
// Unless the Selection names it by an ID, a message that may have arrived after the call began is kept.
func (q *Queue) Drop(ctx context.Context, selection Selection, options DropOptions) (Report, error) {
	if err := selection.requireExplicit(); err != nil {
		return Report{}, err
	}
	ledger := newLedger(options.DryRun)
	err := q.walk(ctx, selection, ledger, func(p *pass) error {
		var undecided []candidate
		for msg, original := range p.selected(ctx) {
			if !original.standing.isSurelyOld() && !selection.namesMessages() {
				undecided = append(undecided, newCandidate(msg, original))
			} else if err := ledger.remove(msg, original); err != nil {
				return err
			}
		}
		if p.readToEnd(ctx); p.err != nil {
			return p.err
		}
		for _, c := range undecided {
			if p.browser.arrivals.inDoubt(c.original.standing) {
				ledger.keep(c.msg, errMayBeNew)
			} else if err := ledger.remove(c.msg, c.original); err != nil {
				return err
			}
		}
		return nil
	})
	return ledger.report(), err
}

// candidate is a selected message that can be dropped only once the whole queue has been read.
type candidate struct {
	msg      Message
	original held
}

// newCandidate keeps only what it takes to remove and report the message.
func newCandidate(msg Message, original held) candidate {
	original.Delivery = amqp.Delivery{Acknowledger: original.Acknowledger, DeliveryTag: original.DeliveryTag}
	return candidate{Message{ID: msg.ID, Origin: msg.Origin, Error: msg.Error, FirstFailedAt: msg.FirstFailedAt, LastFailedAt: msg.LastFailedAt}, original}
}
