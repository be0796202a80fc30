package member

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/text"
)

// maxErrorText keeps the answer of a replica with hundreds of failing queues within the size limit.
const maxErrorText = 1000

// describe returns the replica's status, and the count of its consumers on each queue.
func (m *Member) describe() (fleet.Replica, map[string]int) {
	r := fleet.Replica{
		Service: m.Service, Version: m.Version, Instance: m.Instance, Host: m.Host, StartedAt: m.StartedAt,
		HealthError: errorText(m.Health()), FleetError: errorText(m.trouble()), Queues: []fleet.Queue{},
	}
	r.Healthy = r.HealthError == ""

	// Several subscriptions can have one queue.
	intakes, statuses, consumers := map[string][]health.Intake{}, map[string][]scheduler.Status{}, map[string]int{}
	for _, intake := range m.Intakes.All() {
		if intakes[intake.Queue] = append(intakes[intake.Queue], intake); intake.HasConsumer {
			consumers[intake.Queue]++
		}
	}
	for _, s := range m.Scheduler.Status() {
		statuses[s.Queue] = append(statuses[s.Queue], s)
	}
	now := time.Now()
	for _, name := range slices.Sorted(maps.Keys(intakes)) {
		q := describeQueue(name, statuses[name], now)
		m.mu.Lock()
		q.Pause, q.Limit = m.standing(name, orders.Pause, now), m.standing(name, orders.Limit, now)
		q.SuccessRate, q.FailureRate = m.meter.rates(name, statuses[name], now)
		m.mu.Unlock()
		for _, intake := range intakes[name] {
			if intake.OfPartitions > 0 {
				q.Partitions, q.OfPartitions = q.Partitions+1, intake.OfPartitions
			}
			if intake.Held != nil {
				q.HeldKeys, q.HeldSince = intake.Held.Count, intake.Held.Since
			}
		}
		q.State = stateOf(q, intakes[name])
		r.Queues = append(r.Queues, q)
	}
	return r, consumers
}

func (m *Member) standing(queue, action string, now time.Time) *fleet.Order {
	if o, ok := m.book.Find(queue, action, now); ok {
		return (*fleet.Order)(&o)
	}
	return nil
}

func describeQueue(name string, statuses []scheduler.Status, now time.Time) fleet.Queue {
	q := fleet.Queue{Queue: name}
	for _, s := range statuses {
		q.Handler, q.RateLimit = cmp.Or(q.Handler, s.Handler), cmp.Or(q.RateLimit, s.RateLimit)
		q.PausedInProcess = q.PausedInProcess || s.HandlerPaused
		q.Calls += s.Calls
		if o := s.Outage; o != nil {
			q.Outage = &fleet.Outage{Since: o.Since.UTC(), NextProbe: o.NextProbe.UTC(), Probe: text.Cut(o.ProbeID, orders.MaxName), Error: errorText(o.Err)}
		}
		if o := s.Oldest; o != nil && (q.Oldest == nil || now.Sub(o.Since).Seconds() > q.Oldest.Seconds) {
			q.Oldest = &fleet.Call{Message: text.Cut(o.ID, orders.MaxName), Step: o.State.String(), Seconds: now.Sub(o.Since).Seconds()}
		}
	}
	return q
}

func stateOf(q fleet.Queue, intakes []health.Intake) fleet.State {
	switch {
	case q.Oldest != nil && q.Oldest.Seconds >= scheduler.Patience.Seconds():
		return fleet.Stuck
	case (q.Pause != nil || q.PausedInProcess) && !slices.ContainsFunc(intakes, func(i health.Intake) bool { return i.Unstoppable != nil }):
		return fleet.Paused
	case q.Outage != nil:
		return fleet.InOutage
	case slices.ContainsFunc(intakes, func(i health.Intake) bool { return i.Down }):
		return fleet.Down
	case !slices.ContainsFunc(intakes, func(i health.Intake) bool { return !i.Standby }):
		return fleet.Standby
	}
	return fleet.Running
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return text.Cut(guard.Loggable(err).Error(), maxErrorText)
}
