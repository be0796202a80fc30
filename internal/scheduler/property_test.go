package scheduler

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheRulesHoldUnderRandomSettingsAndEvents(t *testing.T) {
	for seed := range uint64(2000) {
		w := newWorld(seed, func(format string, args ...any) { require.FailNow(t, fmt.Sprintf(format, args...), "seed %d", seed) })
		for range 12 {
			w.after(time.Duration(w.random.Int64N(int64(oneOf(w, time.Second, 20*time.Second)))), w.disturb)
		}
		w.settle()
		w.runFor(90 * time.Second)

		w.calm = true
		for _, q := range w.queues {
			q.handler.reportsUp, q.handler.byHand, q.ordered.paused = true, false, false
			w.order(q.Name, func(o *orders) { o.paused = false })
			if q.handler.paused {
				w.resume(q.handler.Handler)
			}
		}
		for _, do := range w.hung {
			w.after(time.Minute, do)
		}
		w.settle()
		w.runFor(time.Hour)
		w.checkEnd()
	}
}

func (w *world) runFor(d time.Duration) {
	for deadline, more := w.now.Add(d), true; more; {
		more = w.step(deadline)
	}
}

func (w *world) count(matches func(*delivery) bool) (count int) {
	for _, q := range w.queues {
		for _, d := range q.deliveries {
			if matches(d) {
				count++
			}
		}
	}
	return count
}

func (d *delivery) is(phases ...phase) bool { return slices.Contains(phases, d.phase) }

// checkAdmission is called when a message may have a call.
func (w *world) checkAdmission(d *delivery) {
	q, h := d.from, d.from.handler
	if h.byHand || q.ordered.paused {
		w.fail("%s starts during a pause", d.ID)
	}
	inCalls := w.count(func(other *delivery) bool { return other.from.handler == h && other.is(admitted, collecting, calling) })
	if h.MaxCalls > 0 && inCalls >= h.MaxCalls {
		w.fail("%s is one call too many for its handler", d.ID)
	}
	if d.call.probe && w.count(func(other *delivery) bool { return other.from.handler == h && other.isProbing() && other != d }) > 0 {
		w.fail("%s is a second probe", d.ID)
	}

	q.starts = append(q.starts, w.now)
	lastSecond := 0
	for _, other := range w.queues {
		for _, start := range other.starts {
			if other.handler == h && w.now.Sub(start) < time.Second {
				lastSecond++
			}
		}
	}
	if h.RateLimit > 0 && lastSecond > int(h.RateLimit)+1 {
		w.fail("%s makes %d calls in a second", d.ID, lastSecond)
	}
}

func (d *delivery) isProbing() bool {
	return d.call.probe && d.call.generation == d.from.handler.outage.generation && d.is(admitted, calling)
}

// checkCall is called when a message reaches its handler.
func (w *world) checkCall(d *delivery) {
	q := d.from
	if calls := w.count(func(other *delivery) bool { return other.from == q && other.leads }); calls > q.Concurrency {
		w.fail("%s makes %d calls at once", d.ID, calls)
	}
	if w.count(func(other *delivery) bool { return other != d && other.is(calling) && (d.Suspect || other.Suspect) }) > 0 {
		w.fail("%s runs beside a suspect, or is one", d.ID)
	}
	if d.key == "" {
		return
	}
	if w.count(func(other *delivery) bool {
		return other != d && other.from == q && other.key == d.key && other.is(calling, kept)
	}) > 0 {
		w.fail("key %s of %s runs twice at once", d.key, d.ID)
	}
	for _, earlier := range q.all[:d.number] {
		if earlier.key == d.key && earlier.outcomes == 0 && !d.lost {
			w.fail("%s runs before message %d of its key", d.ID, earlier.number)
		}
	}
}

// checkAccounts follows every event.
func (w *world) checkAccounts() {
	for _, q := range w.queues {
		for _, d := range q.deliveries {
			own := d.own
			if !d.ownSince.IsZero() {
				own += w.now.Sub(d.ownSince)
			}
			if busy := d.busyAt(w.now); busy > own {
				w.fail("%s is charged %s, of which %s was its own", d.ID, busy, own)
			}
			if d.outcomes > 1 {
				w.fail("%s has %d outcomes", d.ID, d.outcomes)
			}
		}
		if size := q.size(); size != len(q.deliveries) {
			w.fail("queue %s counts %d of %d messages", q.Name, size, len(q.deliveries))
		}
		inCalls := w.count(func(d *delivery) bool { return d.source == q.source && d.is(admitted, collecting, calling, settling) })
		if load := q.source.load(); load.Calling > inCalls {
			w.fail("queue %s would have its subscriber wait for %d calls, and has %d", q.Name, load.Calling, inCalls)
		}
	}
}

// checkProgress is called before time passes: if a message can run, one does.
func (w *world) checkProgress() {
	occupies := func(d *delivery) bool { return d.is(withRouter, admitted, settling) || d.leads }
	if w.count(func(d *delivery) bool { return d.Suspect }) > 0 {
		// A suspect waits for the running calls, and all others for it. With nothing running, something must be able to.
		if w.count(occupies) > 0 {
			return
		}
	}
	for _, q := range w.queues {
		if w.count(func(d *delivery) bool { return d.from == q && occupies(d) }) >= q.Concurrency {
			continue
		}
		holding := w.count(func(d *delivery) bool { return d.from == q && d.holds })
		for i, d := range q.deliveries {
			hasTurn := d.key == "" || !slices.ContainsFunc(q.deliveries[:i], func(earlier *delivery) bool { return earlier.key == d.key })
			switch {
			case d.is(arrived) && hasTurn && !q.ordered.paused && (q.Ordered || holding < q.Concurrency):
				w.fail("%s could go to the router", d.ID)
			case d.is(asking) && w.nothingStops(d):
				w.fail("%s could have its call", d.ID)
			case d.is(collecting) && w.isWaitedFor(d, q.deliveries[i+1:]):
				w.fail("the batch of %s sits out its wait, while messages wait for it to end", d.ID)
			}
		}
	}
}

// nothingStops errs on the side of false where the handler has other calls, which an outage or its ramp-up may limit.
// A message that only awaits its verdict is no such call.
func (w *world) nothingStops(d *delivery) bool {
	q, h := d.from, d.from.handler
	calls := w.count(func(other *delivery) bool {
		keepsProbe := other.is(settling) && &other.Job == h.outage.nextProber
		return other.from.handler == h && (other.is(admitted, collecting, calling) || keepsProbe)
	})
	limited := h.outage.window > 0 || h.MaxCalls > 0
	stopped := h.byHand || q.ordered.paused || limited && calls > 0 ||
		h.outage.down && h.outage.nextProbe.After(w.now) || h.limit.next().After(w.now)
	return !stopped
}

func (w *world) isWaitedFor(member *delivery, later []*delivery) bool {
	q := member.from
	if w.count(func(d *delivery) bool { return d.from == q && d.is(withRouter, admitted, calling, settling) }) > 0 {
		return false // More may be about to join.
	}
	followed := member.key != "" && slices.ContainsFunc(later, func(d *delivery) bool { return d.key == member.key })
	h := q.handler
	inRampUp := h.outage.window > 0 && h.outage.running >= h.outage.window && slices.ContainsFunc(later, func(d *delivery) bool { return d.is(asking) && !d.Suspect })
	return followed || inRampUp || w.count(func(d *delivery) bool { return d.source == member.source }) >= q.prefetch
}

func (w *world) checkEnd() {
	for _, q := range w.queues {
		for _, msg := range q.all {
			if msg.outcomes != 1 {
				w.fail("message %d of queue %s ends with %d outcomes", msg.number, q.Name, msg.outcomes)
			}
		}
		if held := q.slots + q.holdingBack + q.runningBatches + len(q.batches) + len(q.keys) + q.size() + q.handler.calls + w.gate.slots; held != 0 {
			w.fail("queue %s is empty, and something is still held", q.Name)
		}
	}
}
