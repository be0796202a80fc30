package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/sqlstore"
)

const (
	// batchRows is below 1,000, from where MariaDB turns a list of IDs into a join.
	batchRows = 900
	// batchBytes bounds the relay's memory. The last message of a batch may take it past this.
	batchBytes = 8 << 20
)

var (
	batchLimit = strconv.Itoa(batchRows)

	toSend  = candidateColumns + ` {by_state} WHERE state = 'ready' AND id > ? AND id <= ? ORDER BY id LIMIT ` + batchLimit
	toRetry = candidateColumns + ` {by_wake} WHERE state = 'stuck' AND wake_at < {now} ORDER BY wake_at LIMIT ` + batchLimit
)

const candidateColumns = `SELECT id, order_key, attempts, length(metadata) + coalesce(length(payload), 0),
	CASE WHEN order_key IS NULL THEN 0 ELSE
		coalesce((SELECT head.id FROM {schema}{table} head {by_held} WHERE head.held_key = m.order_key ORDER BY head.id LIMIT 1), 0) END
	FROM {schema}{table} m`

// entry is a row on its way through the relay.
type entry struct {
	id int64
	// key is order_key, or "".
	key            string
	attempts, size int
	// heldFrom is the first stuck or held row of the key, or 0.
	heldFrom int64

	// load sets these. msg stays nil if the row has gone.
	topic string
	msg   *message.Message

	// send sets these. err is why the message was not taken.
	tried, mayHaveArrived bool
	err                   error
}

func idsOf(entries []*entry, matches func(*entry) bool) (ids []int64) {
	for _, e := range entries {
		if matches(e) {
			ids = append(ids, e.id)
		}
	}
	return ids
}

func everyEntry(*entry) bool { return true }

// claim returns the messages to send next, in order, with their sends raised. It also returns the last ID that it has looked at, or 0.
func (p *pass) claim(ctx context.Context, from state, query string, args ...any) (batch []*entry, last int64, err error) {
	err = p.table.run(ctx, func(s step) error {
		if batch, err = s.candidates(query, args...); err != nil || len(batch) == 0 {
			return err
		}
		last = batch[len(batch)-1].id

		mustWait := func(e *entry) bool { return e.heldFrom != 0 && e.heldFrom < e.id }
		nowHeld, err := s.change("UPDATE {schema}{table} {by_id} SET state = 'held', held_key = order_key, wake_at = NULL", from, idsOf(batch, mustWait))
		if err != nil {
			return err
		}
		p.progress = p.progress || len(nowHeld) > 0
		batch = slices.DeleteFunc(batch, func(e *entry) bool { return mustWait(e) || p.passedOver[e.key] })

		// A locked row comes back if its Cancel is rolled back, so the rest of its key waits.
		unlocked, err := s.lock(from, idsOf(batch, everyEntry))
		if err != nil {
			return err
		}
		batch = slices.DeleteFunc(batch, func(e *entry) bool {
			if _, ok := slices.BinarySearch(unlocked, e.id); !ok {
				p.passOver(e)
				return true
			}
			return p.passedOver[e.key]
		})
		return s.changeLocked("UPDATE {schema}{table} {by_id} SET sends = sends + 1", from, idsOf(batch, everyEntry))
	})
	if err != nil || len(batch) == 0 {
		return nil, last, err
	}
	// A step of its own, so that no lock is held while a large result is on its way.
	if err := p.table.run(ctx, func(s step) error { return s.load(from, batch) }); err != nil {
		return nil, 0, err
	}
	return slices.DeleteFunc(batch, func(e *entry) bool { return e.msg == nil }), last, nil
}

func (p *pass) passOver(e *entry) {
	if e.key != "" {
		p.passedOver[e.key] = true
	}
}

// candidates returns the first rows of the query that fit a batch, in the order of their IDs.
func (s step) candidates(query string, args ...any) (batch []*entry, err error) {
	size := 0
	err = s.query(func(rows *sql.Rows) error {
		if size >= batchBytes {
			return nil
		}
		var e entry
		var key sql.RawBytes
		err := rows.Scan(&e.id, &key, &e.attempts, &e.size, &e.heldFrom)
		e.key = string(key)
		batch, size = append(batch, &e), size+e.size
		return err
	}, s.table.sql(query), args...)
	slices.SortFunc(batch, func(a, b *entry) int { return cmp.Compare(a.id, b.id) })
	return batch, err
}

func (s step) load(from state, batch []*entry) error {
	query, args := s.table.among("SELECT id, topic, uuid, metadata, payload FROM {schema}{table} {by_id} WHERE {among}",
		from, idsOf(batch, everyEntry))
	return s.query(func(rows *sql.Rows) error {
		var id int64
		var topic, uuid, metadata sql.RawBytes
		var payload []byte
		if err := rows.Scan(&id, &topic, &uuid, &metadata, &payload); err != nil {
			return err
		}
		i, _ := slices.BinarySearchFunc(batch, id, func(e *entry, id int64) int { return cmp.Compare(e.id, id) })
		batch[i].topic = string(topic)
		batch[i].msg, batch[i].err = decode(uuid, metadata, payload)
		return nil
	}, query, args...)
}

// decode returns a message also with its error.
func decode(uuid, metadata, payload []byte) (*message.Message, error) {
	msg := message.NewMessage(string(uuid), payload)
	var stored sqlstore.Metadata
	if err := json.Unmarshal(metadata, &stored); err != nil {
		return msg, fmt.Errorf("its stored metadata cannot be read: %w", err)
	}
	stored.CopyTo(msg)
	return msg, nil
}
