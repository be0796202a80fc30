package keylog

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/keyhash"
)

// ErrTenureOver means that another consumer has taken over the keys.
var ErrTenureOver = errors.New("another consumer has taken over the keys")

// Partition is the keys that come through one of so many partitions. The zero Partition has all keys. Its JSON is a stored format.
type Partition struct {
	Index int `json:"index"`
	Of    int `json:"of"`
}

// Has reports whether the key with this digest belongs to the partition.
func (p Partition) Has(digest string) bool {
	return p.Of == 0 || keyhash.Partition(digest, p.Of) == p.Index
}

// Tenure is one consumer's right to change the holds of a partition.
//
// A consumer that has lost its channel goes on writing until it notices, and an entry can be late on a stalled connection.
// So once the next tenure has begun, the entries of this tenure count for nothing.
type Tenure struct {
	log     *Log
	name    tenureName
	begun   atomic.Bool
	written atomic.Int64
}

type tenureName struct {
	Partition
	ID string `json:"id"`
}

// Begin starts a tenure, and is [Log.Sync] besides. In an alarm, the tenure starts with its first change.
func (l *Log) Begin(ctx context.Context, partition Partition) (*Tenure, error) {
	t := &Tenure{log: l, name: tenureName{partition, rand.Text()}}
	err := t.begin(ctx)
	if errors.Is(err, broker.ErrBlocked) {
		err = l.awaitEnd(ctx)
	}
	return t, err
}

func (t *Tenure) begin(ctx context.Context) error {
	if t.begun.Load() {
		return nil
	}
	err := t.log.write(ctx, entry{Begin: &t.name})
	if err == nil {
		t.begun.Store(true)
	}
	return err
}

// IsOver reports whether a later tenure has begun.
func (t *Tenure) IsOver() bool {
	t.log.mu.RLock()
	defer t.log.mu.RUnlock()
	return t.begun.Load() && t.log.table.tenures.shutOut(t.name)
}

// Put is [Log.Put] for as long as the tenure lasts.
func (t *Tenure) Put(ctx context.Context, hold Hold) error {
	hold = hold.bounded()
	return t.write(ctx, entry{Hold: &hold})
}

// End is [Log.End] for as long as the tenure lasts.
func (t *Tenure) End(ctx context.Context, digest string) error {
	return t.write(ctx, entry{End: digest})
}

func (t *Tenure) write(ctx context.Context, e entry) error {
	if err := t.begin(ctx); err != nil {
		return err
	}
	e.Tenure, e.Number = &t.name, t.written.Add(1)
	err := t.log.write(ctx, e)
	if t.IsOver() {
		return ErrTenureOver
	}
	return err
}

// tenures has the latest tenure of each partition, in the layout of the latest of all.
type tenures struct {
	of  int
	ids map[int]string
}

func (t *tenures) begin(name tenureName) {
	if t.ids == nil || name.Of != t.of {
		t.of, t.ids = name.Of, map[int]string{}
	}
	t.ids[name.Index] = name.ID
}

// shutOut is false for a tenure that has been trimmed from the stream, unless a later tenure is in it.
func (t *tenures) shutOut(name tenureName) bool {
	id, known := t.ids[name.Index]
	return t.ids != nil && name.Of != t.of || known && id != name.ID
}
