package errorqueue

import (
	"time"

	"golang.org/x/time/rate"
)

const (
	// defaultMaxHold is a third of RabbitMQ's default consumer timeout.
	defaultMaxHold = 10 * time.Minute
	// A classic queue does not count looks, so its messages are handed back as often as
	// is cheap: after holdPerWork times the time that the round before was busy, or shortestHold.
	shortestHold = time.Second
	holdPerWork  = 10
	// batchesPerSecond keeps a batch so small that its last message is not held long for its turn.
	batchesPerSecond = 4
)

// pace spreads a replay over time, in rounds that each hold the queue's messages for a limited time.
type pace struct {
	limiter *rate.Limiter
	maxHold time.Duration

	// began, slept and sent are of this round, and worked is how long the one before was busy.
	began         time.Time
	slept, worked time.Duration
	sent          int
}

func newPace(perSecond float64, maxHold time.Duration) *pace {
	p := &pace{limiter: rate.NewLimiter(rate.Inf, 1), maxHold: maxHold}
	if perSecond > 0 {
		// A twentieth of a second's worth may go together, or confirms would set the pace.
		p.limiter = rate.NewLimiter(rate.Limit(perSecond), int(max(1, min(perSecond/20, maxUnconfirmed))))
	}
	return p
}

func (p *pace) batchLimit() int {
	return int(max(1, min(p.limiter.Limit()/batchesPerSecond, maxBatch)))
}

func (p *pace) beginRound() { p.began, p.slept, p.sent = time.Now(), 0, 0 }
func (p *pace) endRound()   { p.worked = time.Since(p.began) - p.slept }

// delay returns the time until the next message's turn.
func (p *pace) delay() time.Duration {
	now := time.Now()
	turn := p.limiter.ReserveN(now, 1)
	defer turn.CancelAt(now)
	return turn.DelayFrom(now)
}

func (p *pace) takeTurn() {
	p.limiter.Reserve()
	p.sent++
}

// holdsTooLong reports whether the round should end before the next turn. Each round sends at least one message.
func (p *pace) holdsTooLong(heldSince time.Time, t traits) bool {
	limit := p.maxHold
	if limit == 0 {
		limit = defaultMaxHold
		if t.isClassic() && p.limiter.Limit() != rate.Inf {
			limit = min(limit, max(shortestHold, holdPerWork*p.worked))
		}
	}
	return p.sent > 0 && time.Since(heldSince)+p.delay() > limit
}
