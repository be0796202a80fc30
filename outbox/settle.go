package outbox

import (
	"cmp"
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/text"
)

// maxErrorText is the most bytes of an error that are stored.
const maxErrorText = 1024

// retryWaits pace the tries of a stuck message.
var retryWaits = backoff.Exponential{Initial: time.Second, Multiplier: 2, Max: 30 * time.Second}

func (e *entry) sent() bool    { return e.tried && e.err == nil }
func (e *entry) isStuck() bool { return e.err != nil && !isOutage(e.err) }

// settle deletes the rows of the messages that were sent, and records why others were not.
func (r *relay) settle(ctx context.Context, from state, batch []*entry) (progress bool, err error) {
	// Messages often fail alike, and then share a statement.
	type failure struct {
		text     string
		attempts int
	}
	failures := map[failure][]int64{}
	var firstStuck *entry
	newlyStuck := 0
	for _, e := range batch {
		if !e.isStuck() {
			continue
		}
		f := failure{text.Cut(guard.Loggable(e.err).Error(), maxErrorText), e.attempts + 1}
		failures[f] = append(failures[f], e.id)
		if e.attempts == 0 {
			firstStuck = cmp.Or(firstStuck, e)
			newlyStuck++
		}
	}
	if firstStuck != nil {
		r.logger.Error("A message is stuck in the outbox", guard.Loggable(firstStuck.err), watermill.LogFields{
			"topic": text.Line(firstStuck.topic, maxName), "message_uuid": text.Line(firstStuck.msg.UUID, maxName), "others": newlyStuck - 1,
		})
	}

	err = r.table.run(ctx, func(s step) error {
		deleted, err := s.change("{delete}", from, idsOf(batch, (*entry).sent))
		if err != nil {
			return err
		}
		progress = len(deleted) > 0 || len(failures) > 0
		unsent := idsOf(batch, func(e *entry) bool { return !e.mayHaveArrived })
		if _, err := s.change("UPDATE {schema}{table} {by_id} SET sends = sends - 1", from, unsent); err != nil {
			return err
		}
		for f, ids := range failures {
			const record = "UPDATE {schema}{table} {by_id} SET state = 'stuck', held_key = order_key, attempts = ?, last_error = ?, wake_at = {later}"
			if _, err := s.change(record, from, ids, f.attempts, []byte(f.text), retryWaits.After(f.attempts).Milliseconds()); err != nil {
				return err
			}
		}
		return nil
	})
	return progress, err
}
