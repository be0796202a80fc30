// Package orders is what operators have ordered, and how a fleet stores that and asks its replicas.
package orders

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"
)

// The actions that an order can have. All but ParkProbe stand until another order, or their own end.
const (
	Pause     = "pause"
	Resume    = "resume"
	Limit     = "limit"
	ParkProbe = "park-probe"
)

const (
	// MaxName bounds a queue's name and a person's, in bytes.
	MaxName = 255
	// MaxReason bounds a reason, in bytes.
	MaxReason = 1000
	// minRate and maxRate bound a limit, in calls a second.
	minRate, maxRate = 1e-6, 1e9
	// endedLife is how long a book keeps an order that is over, for a replica that has been out of touch and knows an older one.
	endedLife = 30 * 24 * time.Hour
)

// Order is a stored format. fleet.Order explains the fields, and the two convert into each other.
type Order struct {
	Action string    `json:"action"`
	Queue  string    `json:"queue"`
	Rate   float64   `json:"rate,omitempty"`
	By     string    `json:"by,omitempty"`
	Reason string    `json:"reason,omitempty"`
	At     time.Time `json:"at"`
	Until  time.Time `json:"until,omitzero"`
}

// Validate accepts an action that it does not know, which may be a later release's.
func (o Order) Validate() error {
	switch {
	case o.Action == "" || len(o.Action) > MaxName || o.At.IsZero():
		return errors.New("an order needs an action and a time")
	case o.Queue == "" || len(o.Queue) > MaxName:
		return errors.New("the queue's name must be 1 to 255 bytes long")
	case len(o.By) > MaxName:
		return errors.New("the name of who orders must be at most 255 bytes long")
	case len(o.Reason) > MaxReason:
		return errors.New("the reason must be at most 1000 bytes long")
	case o.Rate != 0 && !(o.Rate >= minRate && o.Rate <= maxRate):
		return errors.New("the rate must be from 0.000001 to 1,000,000,000 calls a second")
	}
	return nil
}

// lifts reports whether the order only ends another.
func (o Order) lifts() bool { return o.Action == Resume || o.Action == Limit && o.Rate == 0 }

func (o Order) standsAt(now time.Time) bool {
	return !o.lifts() && (o.Until.IsZero() || o.Until.After(now))
}

// compare puts two orders with one subject in the same sequence for every reader.
func (o Order) compare(other Order) int {
	return cmp.Or(o.At.Compare(other.At), cmp.Compare(o.Action, other.Action), cmp.Compare(o.Rate, other.Rate), o.Until.Compare(other.Until))
}

// subject is what an order decides: whether a queue is paused, or what its limit is.
type subject struct{ queue, action string }

func (o Order) subject() subject { return subject{o.Queue, o.Subject()} }

// Subject returns the action whose standing order this one replaces or ends.
func (o Order) Subject() string {
	if o.Action == Resume {
		return Pause
	}
	return o.Action
}

// Book holds the latest order on each subject. Books that have been given the same orders are equal,
// in whatever sequence and however often, so neither writers nor readers have to take turns.
type Book map[subject]Order

// Add takes those orders that are later than the book's, and returns them.
func (b Book) Add(orders ...Order) (added []Order) {
	for _, o := range orders {
		if known, ok := b[o.subject()]; !ok || o.compare(known) > 0 {
			b[o.subject()] = o
			added = append(added, o)
		}
	}
	return added
}

// IsInForce reports whether o is the latest order on its subject, and has not ended by itself.
func (b Book) IsInForce(o Order, now time.Time) bool {
	return b[o.subject()].compare(o) == 0 && (o.lifts() || o.standsAt(now))
}

// Supersede returns o with a time after that of the order which it replaces, whose giver's clock may have been ahead.
func (b Book) Supersede(o Order) Order {
	if known := b[o.subject()]; !o.At.After(known.At) {
		o.At = known.At.Add(time.Millisecond)
	}
	return o
}

// Find returns the Pause or the Limit that stands for a queue.
func (b Book) Find(queue, action string, now time.Time) (Order, bool) {
	o, ok := b[subject{queue, action}]
	return o, ok && o.standsAt(now)
}

// Standing returns the orders that are in force, by queue.
func (b Book) Standing(now time.Time) []Order {
	return slices.DeleteFunc(b.Worthwhile(now), func(o Order) bool { return !o.standsAt(now) })
}

// Worthwhile returns the orders that stand or have ended lately, by queue.
func (b Book) Worthwhile(now time.Time) []Order {
	all := slices.SortedFunc(maps.Values(b), func(x, y Order) int {
		return cmp.Or(cmp.Compare(x.Queue, y.Queue), cmp.Compare(x.Action, y.Action))
	})
	return slices.DeleteFunc(all, func(o Order) bool {
		return !o.standsAt(now) && now.Sub(o.At) > endedLife && now.Sub(o.Until) > endedLife
	})
}

// IsChangedBy reports whether o begins something, or ends something that stands in the book.
func (b Book) IsChangedBy(o Order, now time.Time) bool {
	known, ok := b[o.subject()]
	return o.standsAt(now) || ok && known.standsAt(now)
}
