package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/flow"
)

const (
	// passTime is when a pass makes way for the next, which finds the retries, scheduled messages and slow transactions that have come since.
	passTime = time.Second
	// releaseInterval is how long held messages may outlast a stuck one that was cancelled, or deleted by hand.
	releaseInterval = 5 * time.Second

	makeReady = "UPDATE {schema}{table} {by_id} SET state = 'ready', held_key = NULL, wake_at = NULL"
)

// pass is one walk over the ready rows in the order of their IDs.
//
// It ends at the newest row that the survey saw, or that it has taken up. A row that commits behind the walk
// is left for the next pass, and whatever is stored after that commit has a later ID, so cannot overtake it.
type pass struct {
	*relay
	// passedOver holds the keys of rows that the walk has left behind. Their later rows wait too.
	passedOver map[string]bool
	// progress is set once a row has been deleted, or has changed its state.
	progress bool
	// batchesTakenUp counts those that the pass has made ready, of scheduled or of held rows. newestTakenUp is the last of their IDs.
	batchesTakenUp int
	newestTakenUp  int64
	// settling, if set, tells when the batch before has been settled.
	settling chan settlement
}

type settlement struct {
	progress bool
	err      error
}

func (r *relay) pass(ctx context.Context, v survey) (progress bool, err error) {
	p := &pass{relay: r, passedOver: map[string]bool{}}
	err = p.walk(ctx, v)
	err = cmp.Or(p.awaitSettled(), err)
	return p.progress, err
}

func (p *pass) walk(ctx context.Context, v survey) (err error) {
	if v.anyToRetry {
		_, err := p.relayBatch(ctx, stuck, toRetry)
		if err = cmp.Or(p.awaitSettled(), err); err != nil {
			return err
		}
	}
	if v.anyDue {
		if err := p.wakeScheduled(ctx); err != nil {
			return fmt.Errorf("cannot take up the scheduled messages: %w", err)
		}
	}
	if p.releaseIsDue(v) {
		if err := p.releaseHeld(ctx); err != nil {
			return fmt.Errorf("cannot take up the held messages: %w", err)
		}
	}
	start, end := time.Now(), max(v.newestReady, p.newestTakenUp)
	for after, batches := int64(0), 1; after < end && !flow.Closed(p.stopping); batches++ {
		if after, err = p.relayBatch(ctx, ready, toSend, after, end); err != nil {
			return err
		}
		// Rows that were taken up are old, and so come first. Each pass also sends a batch of the others.
		if after == 0 || p.progress && time.Since(start) > passTime && batches > p.batchesTakenUp {
			break
		}
	}
	return nil
}

// relayBatch claims and sends one batch, and starts to settle it. It returns the last ID that it has looked at, or 0.
// The next claim need not wait for that, since passedOver has the keys that have failed. The next send does.
func (p *pass) relayBatch(ctx context.Context, from state, query string, args ...any) (last int64, err error) {
	batch, last, err := p.claim(ctx, from, query, args...)
	if err != nil {
		return 0, fmt.Errorf("cannot read the messages: %w", err)
	}
	if err := p.awaitSettled(); err != nil || len(batch) == 0 {
		return last, err
	}
	outage := p.send(ctx, batch)
	if from == stuck && slices.ContainsFunc(batch, (*entry).sent) {
		p.nextRelease = time.Time{}
	}
	settling := make(chan settlement, 1)
	p.settling = settling
	go func() {
		progress, err := p.settle(ctx, from, batch)
		settling <- settlement{progress, err}
	}()
	return last, outage
}

func (p *pass) awaitSettled() error {
	if p.settling == nil {
		return nil
	}
	result := <-p.settling
	p.settling, p.progress = nil, p.progress || result.progress
	if result.err != nil {
		return fmt.Errorf("cannot record what was sent: %w", result.err)
	}
	return nil
}

// wakeScheduled takes one batch in a pass, so that many messages for one moment do not keep the others waiting.
func (p *pass) wakeScheduled(ctx context.Context) error {
	return p.table.run(ctx, func(s step) error {
		due, err := s.queryIDs(p.table.sql(`SELECT id FROM {schema}{table} {by_wake}
			WHERE state = 'scheduled' AND wake_at < {now} ORDER BY wake_at LIMIT ` + batchLimit))
		if err == nil {
			due, err = s.change(makeReady, scheduled, due)
		}
		p.progress = p.progress || len(due) > 0
		p.noteTakenUp(due)
		return err
	})
}

// releaseHeld takes up one batch of the held messages whose key no longer starts with a stuck one.
// One that gets ahead of a locked row is held again when it is claimed.
func (p *pass) releaseHeld(ctx context.Context) error {
	return p.table.run(ctx, func(s step) error {
		free, err := s.findFreed()
		if err != nil {
			return err
		}
		released, err := s.change(makeReady, held, free)
		if len(released) < batchRows {
			p.nextRelease = time.Now().Add(releaseInterval)
		}
		p.progress = p.progress || len(released) > 0 && len(released) == len(free)
		p.noteTakenUp(released)
		return err
	})
}

func (p *pass) noteTakenUp(ids []int64) {
	if len(ids) > 0 {
		p.batchesTakenUp, p.newestTakenUp = p.batchesTakenUp+1, max(p.newestTakenUp, slices.Max(ids))
	}
}

// findFreed looks at each key once, so that a long line behind a stuck message costs nothing.
func (s step) findFreed() (ids []int64, _ error) {
	var keys [][]byte
	if err := s.query(func(rows *sql.Rows) error {
		keys = append(keys, nil)
		return rows.Scan(&keys[len(keys)-1])
	}, s.table.sql(`{held_keys} SELECT k FROM held_keys
		WHERE (SELECT state FROM {schema}{table} {by_held} WHERE held_key = k ORDER BY id LIMIT 1) = 'held' LIMIT `+batchLimit)); err != nil {
		return nil, err
	}
	for _, key := range keys {
		more, err := s.queryIDs(s.table.sql("SELECT id FROM {schema}{table} {by_held} WHERE held_key = ? ORDER BY id LIMIT ?"), key, batchRows-len(ids))
		if ids = append(ids, more...); err != nil || len(ids) == batchRows {
			return ids, err
		}
	}
	return ids, nil
}
