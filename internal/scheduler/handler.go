package scheduler

import (
	"cmp"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/backoff"
)

// HandlerConfig describes the limits on one handler's calls. Its zero value has none, but needs Probes for an outage.
type HandlerConfig struct {
	Name string
	// PauseAfter is how many different messages in a row must fail for an outage, or 0 if only Unavailable begins one.
	PauseAfter int
	// Probes gives the waits between the probes of an outage.
	Probes backoff.Exponential
	// RateLimit is the most calls in a second, and MaxCalls the most at once. Either may be 0.
	RateLimit float64
	MaxCalls  int
	// OnPause is told when a pause begins and when it ends, in that order. It may call the Scheduler.
	OnPause func(PauseChange)
}

// ProbeWaits returns waits that double from first to longest, either of which may be 0 for its default.
func ProbeWaits(first, longest time.Duration) backoff.Exponential {
	first = cmp.Or(first, time.Second)
	return backoff.Exponential{Initial: first, Multiplier: 2, Jitter: 0.2, Max: cmp.Or(longest, max(30*time.Second, first))}
}

// PauseChange is the beginning or the end of a pause.
type PauseChange struct {
	Paused bool
	// Message is a copy of the message whose call made the change, and Err its error. Both are nil for a change by hand.
	Message *message.Message
	Err     error
}

// Handler is one of the router's handlers, which may serve several queues.
type Handler struct {
	HandlerConfig
	scheduler *Scheduler
	queues    []*Queue

	// seen is set once a message has reached the handler. Until then its name may be a mistake.
	seen bool
	// paused is a pause by hand. announced is what OnPause was last told, of either kind of pause.
	paused, announced bool
	outage            outage
	limit             rateLimit
	calls             int
}

// announce tells of a pause that has begun or ended, by hand or by an outage.
func (m *machine) announce(h *Handler, cause Result) {
	m.touchHandler(h)
	paused := h.paused || h.outage.down
	if !h.seen || paused == h.announced {
		return
	}
	h.announced = paused
	change := PauseChange{Paused: paused, Err: cause.Err}
	if cause.Message != nil {
		change.Message = cause.Message.CopyWithContext()
	}
	if h.OnPause != nil {
		m.out.notices = append(m.out.notices, func() { h.OnPause(change) })
	}
}

// touchHandler is for a change that concerns all of a handler's queues, and may change their demand.
func (m *machine) touchHandler(h *Handler) {
	for _, q := range h.queues {
		m.touch(q)
		m.out.changed = append(m.out.changed, q)
	}
}

func (m *machine) pause(h *Handler) {
	h.paused = true
	m.announce(h, Result{})
}

// resume ends a pause by hand and an outage alike.
func (m *machine) resume(h *Handler) {
	if h.paused = false; h.outage.down {
		m.setDown(h, false, Result{})
	}
	m.announce(h, Result{})
}

// order changes what an operator has decided for the queues of this name, whether or not one exists yet.
func (m *machine) order(name string, change func(*orders)) {
	change(m.ordersFor(name))
	for _, q := range m.queues {
		if q.Name == name {
			m.touch(q)
			m.out.changed = append(m.out.changed, q)
		}
	}
}

func (m *machine) ordersFor(name string) *orders {
	if m.orders[name] == nil {
		m.orders[name] = &orders{}
	}
	return m.orders[name]
}
