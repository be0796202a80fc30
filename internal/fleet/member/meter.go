package member

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/scheduler"
)

const (
	// rateWindow is the time over which the status gives rates.
	rateWindow = 10 * time.Second
	// idleTick is the time between looks at the scheduler while no limit is shared.
	idleTick = time.Second
	// goodbyeTimeout bounds the last claim, which hands the replica's shares to the others.
	goodbyeTimeout = 200 * time.Millisecond
)

// keepTime measures rates, claims shares of limits, and ends the orders whose time is over, until ctx ends.
func (m *Member) keepTime(ctx context.Context) {
	for wasUnheard := false; ; {
		wait, c := m.look(m.Scheduler.Status(), time.Now())
		wasUnheard = m.noteUnheard(wasUnheard)
		if c != nil {
			// The confirm is not awaited: a replica hears its own claims, and so notices a lost claim.
			m.bus.Send(ctx, transport.Everyone, c)
		}
		m.apply()
		select {
		case <-time.After(wait):
		case <-m.ordersChanged:
		case <-ctx.Done():
			m.sayGoodbye(ctx)
			return
		}
	}
}

// look takes in what the scheduler is doing. It returns the time until the next look, and the claim to send or nil.
func (m *Member) look(statuses []scheduler.Status, now time.Time) (time.Duration, *claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.meter.record(statuses, now)

	wait, uses := idleTick, map[string]use{}
	if m.SharesLimits {
		wait = shareTick
	}
	for _, o := range m.book.Standing(now) {
		if o.Action == orders.Limit {
			wait = min(wait, shareTick)
		}
		if !o.Until.IsZero() {
			wait = min(wait, o.Until.Sub(now))
		}
	}
	for _, s := range statuses {
		budget, limit := m.handlerBudget(s.Handler), s.HandlerLimit
		if o, ok := m.book.Find(s.Queue, orders.Limit, now); ok {
			budget, limit = queueBudget(s.Queue), o.Rate
		} else if !m.SharesLimits || limit == 0 {
			continue
		}
		u := uses[budget]
		uses[budget] = use{
			limit: limit, calls: u.calls + s.Succeeded + s.Failed + uint64(s.Calls),
			waiting: u.waiting || s.WaitsForRate, calling: u.calling || s.Calls > 0,
		}
	}
	return wait, m.shares.update(uses, now)
}

// noteUnheard logs when the replica's claims stop coming back, and when they come again. It reports which holds now.
func (m *Member) noteUnheard(was bool) (is bool) {
	m.mu.Lock()
	is = m.shares.isUnheard(time.Now())
	m.mu.Unlock()
	if is && !was {
		m.Logger.Error("Cannot share rate limits with the fleet, and takes an equal part of each", errors.New("the broker does not pass on this replica's claims"), nil)
	} else if was && !is {
		m.Logger.Info("Rate limits are shared with the fleet again", nil)
	}
	return is
}

func (m *Member) sayGoodbye(ctx context.Context) {
	m.mu.Lock()
	c := m.shares.withdraw()
	m.mu.Unlock()
	if c != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), goodbyeTimeout)
		defer cancel()
		_ = m.bus.Send(ctx, transport.Everyone, c)() // Otherwise the claim expires.
	}
}

// meter keeps each queue's counts of the last rateWindow.
type meter struct {
	// samples has the oldest first.
	samples []sample
	// handlers names those that the scheduler has met.
	handlers []string
}

type sample struct {
	at      time.Time
	byQueue map[string]counts
}

type counts struct{ succeeded, failed uint64 }

func countsOf(statuses []scheduler.Status) map[string]counts {
	byQueue := map[string]counts{}
	for _, s := range statuses {
		c := byQueue[s.Queue]
		byQueue[s.Queue] = counts{c.succeeded + s.Succeeded, c.failed + s.Failed}
	}
	return byQueue
}

func (m *meter) record(statuses []scheduler.Status, now time.Time) {
	m.handlers = m.handlers[:0]
	for _, s := range statuses {
		m.handlers = append(m.handlers, s.Handler)
	}
	if len(m.samples) == 0 || now.Sub(m.samples[len(m.samples)-1].at) >= idleTick {
		m.samples = slices.DeleteFunc(m.samples, func(s sample) bool { return now.Sub(s.at) > rateWindow })
		m.samples = append(m.samples, sample{now, countsOf(statuses)})
	}
}

func (m *meter) rates(queue string, statuses []scheduler.Status, now time.Time) (successes, failures float64) {
	if len(m.samples) == 0 {
		return 0, 0
	}
	then, current := m.samples[0].byQueue[queue], countsOf(statuses)[queue]
	seconds := max(now.Sub(m.samples[0].at), idleTick).Seconds()
	return increase(then.succeeded, current.succeeded) / seconds, increase(then.failed, current.failed) / seconds
}

// increase allows for a count that has started again with a new subscription.
func increase(from, to uint64) float64 {
	if to < from {
		from = 0
	}
	return float64(to - from)
}
