package errorqueue

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

var errMayBeNew = errors.New("messages arrived meanwhile, and the queue's priorities make it impossible to tell whether these are among them")

// DropOptions adjusts Drop.
type DropOptions struct {
	// DryRun reports what would be dropped, and changes nothing.
	DryRun bool
	// By and Exchange are as in ReleaseOptions, for the keys that the messages hold.
	By, Exchange string
}

// Drop deletes the selected messages for good. They are not dead-lettered.
// Unless the Selection names it by an ID, a message that may have arrived after the call began is kept.
//
// A message that holds a key releases it, and is kept if that fails.
func (q *Queue) Drop(ctx context.Context, selection Selection, options DropOptions) (Report, error) {
	if err := selection.requireExplicit(); err != nil {
		return Report{}, err
	}
	ledger := newLedger(options.DryRun)
	keys := &releaser{DropOptions: options, keyLists: q.newKeyLists(options.Exchange)}
	defer keys.close()
	drop := func(c candidate) error {
		if err := keys.release(ctx, c.claim); err != nil {
			ledger.keep(c.msg, fmt.Errorf("the key that it holds cannot be released: %w", err))
			return nil
		}
		return ledger.remove(c.msg, c.original)
	}
	err := q.walk(ctx, selection, ledger, func(p *pass) error {
		var undecided []candidate
		for msg, original := range p.selected(ctx) {
			if !original.standing.isSurelyOld() && !selection.namesMessages() {
				undecided = append(undecided, newCandidate(msg, original))
			} else if err := drop(newCandidate(msg, original)); err != nil {
				return err
			}
		}
		if p.readToEnd(ctx); p.err != nil {
			return p.err
		}
		for _, c := range undecided {
			if p.browser.arrivals.inDoubt(c.original.standing) {
				ledger.keep(c.msg, errMayBeNew)
			} else if err := drop(c); err != nil {
				return err
			}
		}
		return nil
	})
	report := ledger.report()
	report.Released = keys.released
	return report, err
}

// candidate is a selected message. Some can be dropped only once the whole queue has been read.
type candidate struct {
	msg      Message
	original held
	claim    claim
}

// newCandidate keeps only what it takes to remove and report the message.
func newCandidate(msg Message, original held) candidate {
	original.Delivery = amqp.Delivery{Acknowledger: original.Acknowledger, DeliveryTag: original.DeliveryTag}
	return candidate{Message{ID: msg.ID, Origin: msg.Origin, Error: msg.Error, FirstFailedAt: msg.FirstFailedAt, LastFailedAt: msg.LastFailedAt}, original, claimOf(msg)}
}
