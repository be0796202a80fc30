package errorqueue

import (
	"cmp"
	"time"

	"github.com/spillway/spillway/internal/header"
)

// arrivals tells the messages that a queue held when a pass began from those that arrive during it.
//
// Without priorities the former are simply the first. With them, a new message can overtake, and nothing marks it
// as new. What is known is how many have arrived, from the broker's count after each batch, and that each priority
// keeps its own order. So once the broker's choices show that a priority has run empty, all that comes in it is new.
// Any other first delivery is only presumed to be old, and is in doubt if a message of another priority is left over.
type arrivals struct {
	order order
	began time.Time
	// counted is the queue's depth at the start, and accepted how many have been taken for those.
	counted, accepted int
	// arrived is how many more the broker has counted since, and recognised how many of them were told apart.
	arrived, recognised int

	// levels is by the message's place in order.
	levels map[int]*level
	// last is the level of the latest deliveries, and run how many in a row it had.
	last, run int
	// spare is how many messages beyond the count are still to be read, in case new ones took their places.
	spare int
}

type level struct {
	emptied bool
	// presumed counts its messages that were presumed old, and leftOver those that came beyond the count.
	presumed, leftOver int
}

// standing is what is known of when a message arrived.
type standing struct {
	isNew, leftOver bool
	level           int
	// presumed is the message's number among those of its level that were presumed old, or 0.
	presumed int
}

func (s standing) isSurelyOld() bool { return !s.isNew && !s.leftOver && s.presumed == 0 }

// order is how a queue chooses between messages of different priorities.
type order struct {
	// level returns a number that is the same for priorities that the queue treats alike. It is nil if it ignores them.
	level func(priority uint8) int
	// emptyAfter is how many deliveries in a row from one level show that the higher ones are empty. It is 0 if none do.
	emptyAfter int
	// returnedFirst means that messages that were handed back come first, whatever their priority.
	returnedFirst bool
	// unset is the level of a message with no priority. The client reads that as 0, so a delivery of 0 shows no more than one of unset.
	unset int
}

func orderOf(t traits) order {
	switch highest := t.maxPriority(); {
	case t.isClassic() && highest > 0:
		return order{emptyAfter: 1, level: func(priority uint8) int { return min(int(priority), highest) }}
	case t.isClassic(), t.isQuorum() && !t.link.AtLeast(4, 0):
		return order{}
	case t.isQuorum() && !t.link.AtLeast(4, 3):
		// Priorities from 5 up are high, and get at least two turns in three.
		return order{emptyAfter: 3, returnedFirst: true, level: func(priority uint8) int { return min(int(priority)/5, 1) }}
	case t.isQuorum():
		return order{emptyAfter: 1, returnedFirst: true, unset: 4, level: func(priority uint8) int { return min(int(priority), 31) }}
	}
	return order{level: func(priority uint8) int { return int(priority) }}
}

func newArrivals(order order, counted int, began time.Time) *arrivals {
	a := &arrivals{order: order, began: began, counted: counted, levels: map[int]*level{}}
	if order.level != nil {
		for priority := range 256 {
			a.levels[order.level(uint8(priority))] = new(level)
		}
	}
	return a
}

// unread returns how many messages must still be read, at the least.
func (a *arrivals) unread() int { return a.counted - a.accepted + a.spare }

// recount takes in how many messages the queue has had in all: those delivered and those that are ready.
func (a *arrivals) recount(total int) { a.arrived = max(a.arrived, total-a.counted) }

// judge must see every delivery, in order, and after a recount that includes it.
func (a *arrivals) judge(m held) standing {
	if a.order.level == nil {
		a.accepted++
		return standing{}
	}
	s := standing{level: a.order.level(m.Priority)}
	level := a.levels[s.level]
	mayBeNew := !m.Redelivered && a.arrived > a.recognised
	defer a.noteChoice(s.level, m.Redelivered)

	switch {
	case mayBeNew && (level.emptied || a.isOwnReplay(m)):
		s.isNew, level.emptied = true, true
		a.recognised++
		a.spare = min(a.spare, a.arrived-a.recognised)
	case a.accepted == a.counted:
		a.spare = max(a.spare-1, 0)
		level.leftOver++
		// It can be old only if a new one of another level was taken in its place.
		s.isNew = a.sumOfOthers(s.level, presumedOf) == 0
		s.leftOver = !s.isNew
	default:
		if mayBeNew {
			level.presumed++
			s.presumed = level.presumed
		}
		if a.accepted++; a.accepted == a.counted && a.sumOfOthers(-1, presumedOf) > 0 {
			a.spare = a.arrived - a.recognised
		}
	}
	return s
}

// isOwnReplay reports whether the message was replayed during this pass, and has failed again.
func (a *arrivals) isOwnReplay(m held) bool {
	replays := header.ReadHistory(m.Headers).Replays
	if len(replays) == 0 {
		return false
	}
	at := replays[len(replays)-1].At
	return at.After(a.began) && at.Before(time.Now())
}

// noteChoice marks the levels that must have been empty for the broker to deliver from this one.
func (a *arrivals) noteChoice(chosen int, redelivered bool) {
	if a.order.returnedFirst && redelivered {
		return
	}
	if chosen = cmp.Or(chosen, a.order.unset); chosen != a.last {
		a.last, a.run = chosen, 0
	}
	if a.run++; a.run == a.order.emptyAfter {
		for number, level := range a.levels {
			level.emptied = level.emptied || number > chosen
		}
	}
}

// inDoubt reports whether a message may be new. It is final once every message has been read.
// The new messages of a level are its last, and each has pushed one of another level beyond the count.
func (a *arrivals) inDoubt(s standing) bool {
	if s.presumed == 0 {
		return !s.isSurelyOld()
	}
	return a.levels[s.level].presumed-s.presumed < a.sumOfOthers(s.level, leftOverOf)
}

func (a *arrivals) sumOfOthers(except int, count func(*level) int) (sum int) {
	for number, level := range a.levels {
		if number != except {
			sum += count(level)
		}
	}
	return sum
}

func presumedOf(l *level) int { return l.presumed }
func leftOverOf(l *level) int { return l.leftOver }
