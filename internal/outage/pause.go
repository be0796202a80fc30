package outage

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Change is the beginning or the end of a pause.
type Change struct {
	Paused bool
	// Message is a copy of the one whose call made the change, and Err its error. Both are nil after Pause and Resume.
	Message *message.Message
	Err     error
}

// Demand is how many messages a handler can use, so that its subscriber can leave the rest to other processes.
type Demand int

const (
	// All is as many as the prefetch allows.
	All Demand = iota
	// One is the probe. A pause that its first probe ends never comes to this.
	One
	// None is a pause by hand.
	None
)

// Demand also returns a channel that is closed when the demand may have changed.
func (b *Breaker) Demand() (Demand, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.manual:
		return None, b.demandChanged
	case b.down && b.failedProbes > 0:
		return One, b.demandChanged
	}
	return All, b.demandChanged
}

// Pause lets no further call in until Resume.
func (b *Breaker) Pause() {
	b.mu.Lock()
	defer b.unlockAndAnnounce()
	b.setPause(b.down, true, Result{})
}

// Resume ends a pause of either kind.
func (b *Breaker) Resume() {
	b.mu.Lock()
	defer b.unlockAndAnnounce()
	b.setPause(false, false, Result{})
}

// ParkProbe makes the next probe due now, and has it parked if it fails. It reports false if there is no outage.
func (b *Breaker) ParkProbe() bool {
	b.mu.Lock()
	defer b.unlockAndAnnounce()
	if b.down {
		b.parkProbe, b.nextProbe = true, time.Time{}
	}
	return b.down
}

func (b *Breaker) setPause(down, manual bool, cause Result) {
	if down == b.down && manual == b.manual {
		return
	}
	if paused := down || manual; paused != (b.down || b.manual) {
		change := Change{Paused: paused, Err: cause.Err}
		if cause.Message != nil {
			change.Message = cause.Message.CopyWithContext()
		}
		b.changes = append(b.changes, change)
	}
	b.down, b.manual = down, manual
	b.running, b.window = 0, firstWindow
	b.failedProbes, b.parkProbe = 0, false
	b.nextProbe = b.clock.Now().Add(b.intervals.After(1))
	b.failedInARow.Store(0)
	b.limited.Store(true)
	b.generation.Add(1)
	b.announceDemand()
}

func (b *Breaker) announceDemand() {
	close(b.demandChanged)
	b.demandChanged = make(chan struct{})
}

// unlockAndAnnounce calls OnChange without the lock. One goroutine at a time does so, which keeps the order.
func (b *Breaker) unlockAndAnnounce() {
	defer b.mu.Unlock()
	b.wakeFirst()
	if b.announcing || b.onChange == nil {
		return
	}
	b.announcing = true
	for len(b.changes) > 0 {
		change := b.changes[0]
		b.changes = b.changes[1:]
		b.mu.Unlock()
		b.onChange(change)
		b.mu.Lock()
	}
	b.changes, b.announcing = nil, false
}
