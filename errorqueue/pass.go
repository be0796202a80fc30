package errorqueue

import (
	"cmp"
	"context"
	"iter"
)

// pass is one operation's walk over the selected messages.
type pass struct {
	browser  *browser
	selector *selector
	progress func(Progress)
	ledger   *ledger

	batch []held
	seen  int
	err   error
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
		}
	}
}

// walk runs work on a pass, and then hands back whatever work did not remove.
func (q *Queue) walk(ctx context.Context, selection Selection, ledger *ledger, work func(*pass) error) (err error) {
	selector, err := newSelector(selection)
	if err != nil {
		return err
	}
	if !q.inUse.CompareAndSwap(false, true) {
		return ErrBusy
	}
	defer q.inUse.Store(false)
	browser, err := q.browse(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if err = cmp.Or(err, browser.close()); err == nil {
			ledger.missing = selector.missing()
			err = missingError(ledger.missing)
		}
	}()

	p := &pass{browser: browser, selector: selector, progress: q.progressOf(ctx), ledger: ledger}
	err = work(p)
	// A quorum queue returns messages out of order if some were never delivered.
	for range p.remaining(ctx) {
		continue
	}
	return cmp.Or(err, p.err)
}

func (p *pass) selected(ctx context.Context) iter.Seq2[Message, held] {
	return func(yield func(Message, held) bool) {
		for original := range p.remaining(ctx) {
			msg := readMessage(original.Delivery)
			if p.selector.takes(msg) && (!yield(msg, original) || p.selector.full()) {
				return
			}
		}
	}
}

func (p *pass) remaining(ctx context.Context) iter.Seq[held] {
	return func(yield func(held) bool) {
		for p.err == nil && len(p.batch)+p.browser.unread > 0 {
			if p.err = ctx.Err(); p.err != nil {
				return
			}
			if len(p.batch) == 0 {
				p.batch, p.err = p.browser.nextBatch(ctx)
				continue
			}
			next := p.batch[0]
			p.batch = p.batch[1:]
			p.seen++
			p.progress(Progress{Done: p.seen, Total: p.browser.depth, Removed: len(p.ledger.ids), Kept: p.ledger.keptCount})
			if !yield(next) {
				return
			}
		}
	}
}
