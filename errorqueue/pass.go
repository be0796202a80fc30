package errorqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
)

// pass is one walk over the selected messages.
type pass struct {
	queue    *Queue
	browser  *browser
	selector *selector
	ledger   *ledger
	limit    deliveryLimit
	progress func(Progress)

	// exports is set where the messages are being saved, which is worth a last look and must leave none out.
	exports bool
	// passesOver is set once there are messages that the operation does not want.
	passesOver bool

	batch []held
	seen  int
	// leftSince is since when the first message that stays in the queue has been held.
	leftSince time.Time
	err       error
}

// Messages yields the selected messages in the queue's order, and removes none.
// An error, if there is one, comes last. Memory does not grow with the queue.
//
// Leaving the loop early still reads the queue to its end, which keeps a quorum queue in order.
// Cancel ctx to stop at once.
func (q *Queue) Messages(ctx context.Context, selection Selection) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		wanted := true
		err := q.walk(ctx, selection, newLedger(true), func(p *pass) error {
			for msg := range p.selected(ctx) {
				if wanted = yield(msg, nil); !wanted {
					break
				}
			}
			return nil
		})
		if err != nil && wanted {
			yield(Message{}, err)
		} else if errors.Is(err, ErrDeliveryLimit) {
			q.warn(err)
		}
	}
}

// walk carries out an operation of one pass.
func (q *Queue) walk(ctx context.Context, selection Selection, ledger *ledger, work func(*pass) error) error {
	unlock, err := q.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := q.runPass(ctx, selection, ledger, work); err != nil {
		return err
	}
	return missingError(ledger.missing)
}

// runPass runs work on a pass, and then hands back whatever work did not remove. The queue must be locked.
func (q *Queue) runPass(ctx context.Context, selection Selection, ledger *ledger, work func(*pass) error) (err error) {
	selector, err := newSelector(selection, q.codecs)
	if err != nil {
		return err
	}
	browser, err := q.browse(ctx)
	if err != nil {
		return err
	}
	p := &pass{
		queue: q, browser: browser, selector: selector, ledger: ledger,
		limit: deliveryLimit{traits: browser.traits}, progress: q.progressOf(ctx),
	}
	defer func() { err = p.finish(ctx, err) }()

	err = work(p)
	p.readToEnd(ctx)
	return cmp.Or(err, p.err)
}

func (p *pass) finish(ctx context.Context, err error) error {
	q, b := p.queue, p.browser
	closeErr := b.close()
	p.ledger.notePass(b.link, closeErr)
	err = cmp.Or(err, closeErr)
	if errors.Is(err, errCancelled) {
		if _, gone := inspect(ctx, q.reading, q.name); errors.Is(gone, ErrNoQueue) {
			return fmt.Errorf("%w: %q was deleted while it was read", ErrNoQueue, q.name)
		}
	}
	if err == nil {
		p.ledger.missing = append(p.ledger.missing, p.selector.missing()...)
	}

	switch {
	case b.notBack > 0 && p.limit.looksLeft() < 0:
		return errors.Join(err, p.limit.loss(q.name, b.notBack))
	case b.notBack > 0:
		q.warn(fmt.Errorf("%d of the messages that were handed back are not ready in %q: "+
			"a TTL or a limit has dropped them, or a delayed-retry policy hides them for now", b.notBack, q.name))
	}
	if b.handedBack > 0 && p.limit.isNear() && p.limit.looksLeft() >= 0 {
		q.warn(p.limit.warning(q.name))
	}
	if vanished := b.depth.Ready - b.arrivals.accepted; b.ranDry && vanished > 0 {
		gap := fmt.Errorf("%d of the messages in %q expired or were taken by somebody else before they could be read", vanished, q.name)
		if p.exports {
			return cmp.Or(err, gap)
		}
		q.warn(gap)
	}
	if why := b.uncounted(); why != "" {
		q.warn(fmt.Errorf("%w: %q may hold more messages than the %d that it counts: %s", ErrDepthUnknown, q.name, b.depth.Ready, why))
	}
	return err
}

// uncounted says why the queue may hold messages that it neither counts nor delivers, if it may.
func (b *browser) uncounted() string {
	switch _, isWaitQueue := topology.ParseWaitName(b.queue); {
	case isWaitQueue:
		return "a wait queue hides those that are due until its work queue takes them"
	case b.depth.Partial:
		return "the broker would not confirm that it is empty"
	case b.depth.Ready == 0 && !b.traits.isClassic() && b.link.AtLeast(4, 3):
		return "under a delayed-retry policy, a quorum queue hides for a while what a look has handed back"
	}
	return ""
}

func (p *pass) selected(ctx context.Context) iter.Seq2[Message, held] {
	return func(yield func(Message, held) bool) {
		for original := range p.remaining(ctx) {
			if original, p.err = original.withBody(); p.err != nil {
				return
			}
			if p.queue.hasForwarded {
				// What is left of a message whose headers were cut is all that there is to see.
				original.Delivery, _ = wire.Arrived(original.Delivery)
			}
			if msg := readMessage(original.Delivery); !p.selector.takes(msg) {
				p.passesOver = true
				p.leave(original)
			} else if !yield(msg, original) || p.selector.full() {
				return
			}
		}
	}
}

// readToEnd takes delivery of the rest. A quorum queue returns messages out of order if some were never delivered.
func (p *pass) readToEnd(ctx context.Context) {
	for original := range p.remaining(ctx) {
		p.passesOver = true
		p.leave(original)
	}
}

// leave notes that a message stays in the queue, and so is held until the pass ends.
// From then on, small batches no longer shorten the longest hold.
func (p *pass) leave(m held) {
	if p.leftSince.IsZero() {
		p.leftSince, p.browser.batchLimit = m.since, maxBatch
	}
}

// nextBatch spares the rest of the queue a look that would destroy it for nothing.
func (p *pass) nextBatch(ctx context.Context) ([]held, error) {
	if (p.ledger.dryRun && !p.exports || p.passesOver) && p.limit.isReached() {
		return nil, p.limit.refusal(p.queue.name)
	}
	return p.browser.nextBatch(ctx)
}

// remaining yields the unread messages, but for those that are known to have arrived during the pass.
func (p *pass) remaining(ctx context.Context) iter.Seq[held] {
	return func(yield func(held) bool) {
		for p.err == nil && (len(p.batch) > 0 || p.browser.hasMore()) {
			if p.err = ctx.Err(); p.err != nil {
				return
			}
			if len(p.batch) == 0 {
				p.batch, p.err = p.nextBatch(ctx)
				continue
			}
			next := p.batch[0]
			p.batch = p.batch[1:]
			p.limit.note(next)
			if next.standing.isNew {
				p.leave(next)
				continue
			}
			p.seen++
			p.progress(Progress{Done: p.seen, Total: max(p.browser.depth.Ready, p.seen), Removed: len(p.ledger.ids), Kept: p.ledger.keptCount})
			if !yield(next) {
				return
			}
		}
	}
}
