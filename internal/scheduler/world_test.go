package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// world is all that surrounds the machine: a broker, subscribers, a router and handlers, on a clock of its own.
// It keeps its own account of what each message is doing, against which property_test.go checks the machine.
type world struct {
	machine
	random *rand.Rand
	fail   func(format string, args ...any)

	handlers []*handlerModel
	queues   []*queueModel
	byJob    map[*Job]*delivery
	// agenda is in the order of time.
	agenda []appointment
	// calm is set once faults have stopped. hung holds the calls and verdicts that wait for that.
	calm bool
	hung []func()
}

type appointment struct {
	at time.Time
	do func()
}

type handlerModel struct {
	*Handler
	batching          *Batching
	manual, ackFirst  bool
	byHand, reportsUp bool
}

type queueModel struct {
	*Queue
	handler  *handlerModel
	prefetch int
	source   *Source
	// ready is what the broker has, and all is every message, in the order of publishing.
	ready, all []*messageModel
	deliveries []*delivery
	ordered    orders
	starts     []time.Time
}

type messageModel struct {
	number           int
	key              string
	poison, returned bool
	outcomes         int
}

type phase int

const (
	arrived phase = iota
	withRouter
	asking
	admitted
	collecting
	calling
	kept
	resting
	settling
)

// delivery is a message in the hands of a subscriber.
type delivery struct {
	Job
	*messageModel
	from  *queueModel
	phase phase
	// leads is set for the delivery that stands for a call, which may be that of a batch.
	leads, acked, lost bool
	// holds is set while it may keep the next message of an unordered queue from the router.
	holds    bool
	attempts int
	// own is the time that it has spent in calls and between attempts, up to ownSince if that is set.
	own      time.Duration
	ownSince time.Time
	keptAt   time.Time
}

func oneOf[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

func newWorld(seed uint64, fail func(string, ...any)) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 1)), fail: fail, byJob: map[*Job]*delivery{}}
	w.machine = machine{now: time.Unix(1e9, 0), orders: map[string]*orders{}, onOverdue: func(Overdue) {}}
	for range oneOf(w, 1, 1, 2) {
		h := &handlerModel{reportsUp: true, manual: w.chance(30)}
		config := HandlerConfig{PauseAfter: oneOf(w, 0, 0, 2), Probes: ProbeWaits(0, 0), RateLimit: oneOf(w, 0.0, 0, 20)}
		config.Probes.Jitter = 0
		if h.ackFirst = !h.manual && w.chance(15); h.ackFirst {
			config.MaxCalls = oneOf(w, 1, 3)
		}
		if w.chance(40) {
			h.batching = &Batching{Size: oneOf(w, 2, 5, 100), Wait: 500 * time.Millisecond}
		}
		h.Handler = &Handler{HandlerConfig: config, limit: rateLimit{perSecond: config.RateLimit}}
		w.handlers = append(w.handlers, h)
	}
	gated := w.chance(30)
	for i := range oneOf(w, 1, 1, 2, 3) {
		config := QueueConfig{Name: strconv.Itoa(i), Concurrency: oneOf(w, 1, 2, 4), Ordered: w.chance(50), Gated: gated}
		q := &queueModel{Queue: w.addQueue(config), handler: oneOf(w, w.handlers...), prefetch: config.Concurrency + oneOf(w, 0, 2, 10)}
		for number := range 30 {
			msg := &messageModel{number: number, poison: w.chance(5)}
			if q.Ordered {
				msg.key = oneOf(w, "", "a", "a", "a", "b", "c")
			}
			q.all = append(q.all, msg)
		}
		q.ready, q.source = slices.Clone(q.all), w.open(q.Queue, q.prefetch)
		w.queues = append(w.queues, q)
	}
	return w
}

func (w *world) after(d time.Duration, do func()) {
	at := w.now.Add(d)
	i, _ := slices.BinarySearchFunc(w.agenda, at, func(a appointment, at time.Time) int {
		if a.at.After(at) {
			return 1
		}
		return -1
	})
	w.agenda = slices.Insert(w.agenda, i, appointment{at, do})
}

func (w *world) soon(do func()) { w.after(oneOf(w, 0, 0, time.Millisecond, 30*time.Millisecond), do) }

// afterWork is soon, or a long time, or not until the faults have stopped.
func (w *world) afterWork(do func()) {
	switch {
	case !w.calm && w.chance(3):
		w.hung = append(w.hung, do)
	case w.chance(5):
		w.after(7*time.Second, do)
	default:
		w.soon(do)
	}
}

// disturb is one thing that an operator, the network or a dependency does.
func (w *world) disturb() {
	q := oneOf(w, w.queues...)
	switch h := q.handler; w.random.IntN(8) {
	case 0:
		h.byHand = true
		w.pause(h.Handler)
	case 1:
		h.byHand = false
		w.resume(h.Handler)
	case 2:
		q.ordered.paused = !q.ordered.paused
		w.order(q.Name, func(o *orders) { o.paused = q.ordered.paused })
	case 3, 4:
		h.reportsUp = !h.reportsUp
	case 5:
		w.parkProbe(h.Handler)
	default:
		w.reconnect(q, w.chance(50))
	}
}

// reconnect stops a source, and opens the next. After a drain the running calls keep their verdicts, and after a loss they do not.
func (w *world) reconnect(q *queueModel, lost bool) {
	old := q.source
	for _, j := range w.stop(old) {
		w.forget(w.byJob[j])
	}
	for _, d := range q.deliveries {
		d.lost = d.lost || lost && d.source == old && !d.acked
	}
	q.source = w.open(q.Queue, q.prefetch)
	q.refill()
}

// refill gives the broker back, in order, what has no outcome and is in nobody's hands.
func (q *queueModel) refill() {
	q.ready = slices.DeleteFunc(slices.Clone(q.all), func(msg *messageModel) bool {
		return msg.outcomes > 0 || slices.ContainsFunc(q.deliveries, func(d *delivery) bool { return d.messageModel == msg && !d.lost })
	})
}

// deliver fills the prefetch. An ordered queue waits for the end of a drain, as its subscriber does.
func (w *world) deliver(q *queueModel) {
	unsettled := 0
	for _, d := range q.deliveries {
		switch {
		case d.source == q.source:
			unsettled++
		case q.Ordered && !d.lost:
			return
		}
	}
	for ; unsettled < q.prefetch && len(q.ready) > 0; unsettled++ {
		d := &delivery{messageModel: q.ready[0], from: q}
		d.ID, d.Key, d.Suspect = fmt.Sprint(q.Name, "/", d.number), d.key, q.Gated && d.returned && w.chance(30)
		q.ready, q.deliveries, w.byJob[&d.Job] = q.ready[1:], append(q.deliveries, d), d
		d.returned, d.Ahead = true, w.chance(5) || d.poison && w.chance(50)
		w.arrive(q.source, &d.Job)
	}
}

func (w *world) forget(d *delivery) {
	q := d.from
	q.deliveries = slices.DeleteFunc(q.deliveries, func(other *delivery) bool { return other == d })
	delete(w.byJob, &d.Job)
	q.refill()
}

// settle carries out the machine's actions, until they lead to no more.
func (w *world) settle() {
	for {
		for _, q := range w.queues {
			w.deliver(q)
		}
		w.start()
		out := w.out
		if w.out = (actions{}); len(out.dispatched)+len(out.woken) == 0 {
			return
		}
		for _, j := range out.dispatched {
			d := w.byJob[j]
			d.phase, d.holds = withRouter, true
			w.soon(func() {
				w.enter(d.source, j, d.from.handler.Handler)
				w.ask(d, false)
			})
		}
		for _, j := range out.woken {
			if d := w.byJob[j]; d != nil {
				w.wake(d)
			}
		}
	}
}

func (w *world) ask(d *delivery, first bool) {
	d.phase = asking
	if w.request(&d.Job, false, first); d.state == Settling {
		w.end(d, false)
	}
}

func (w *world) wake(d *delivery) {
	switch {
	case d.phase == asking && d.state == Running:
		w.checkAdmission(d)
		d.phase, d.ownSince = admitted, w.now
		if d.acked = d.from.handler.ackFirst; d.acked && !d.lost {
			d.outcomes++
		}
		w.soon(func() { w.begin(d) })
	case d.phase == asking && d.state == Settling:
		w.end(d, false)
	case d.phase == collecting && d.state == Running:
		w.callBatch(d.batch)
	case d.phase == resting && d.state == Settling:
		d.stopClock(w.now)
		w.ask(d, false)
	}
}

func (d *delivery) stopClock(now time.Time) {
	if !d.ownSince.IsZero() {
		d.own, d.ownSince = d.own+now.Sub(d.ownSince), time.Time{}
	}
}

func (w *world) begin(d *delivery) {
	h := d.from.handler
	if h.batching != nil {
		if w.collect(&d.Job, h.batching, nil); d.state == Collecting {
			d.stopClock(w.now)
			d.phase, d.holds = collecting, false
		} else {
			w.callBatch(d.batch)
		}
		return
	}
	d.phase, d.leads = calling, true
	w.checkCall(d)
	if !h.manual {
		w.afterWork(func() { w.conclude(d) })
		return
	}
	w.soon(func() {
		w.awaitVerdict(&d.Job)
		if d.phase = kept; !d.Suspect {
			d.leads, d.holds = false, false
		}
		d.keptAt = w.now
		w.afterWork(func() { w.conclude(d) })
	})
}

func (w *world) callBatch(b *batch) {
	members := make([]*delivery, len(b.members))
	for i, j := range b.members {
		d := w.byJob[j]
		d.stopClock(w.now)
		members[i], d.phase, d.leads, d.ownSince = d, calling, i == 0, w.now
		w.checkCall(d)
	}
	if size := members[0].from.handler.batching.Size; len(members) > size {
		w.fail("a batch of %d is larger than %d", len(members), size)
	}
	w.afterWork(func() {
		w.endBatch(b)
		for _, d := range members {
			w.conclude(d)
		}
	})
}

func (w *world) conclude(d *delivery) {
	d.stopClock(w.now)
	d.phase, d.leads = settling, false
	result := Result{CanMakeWay: true, FirstFailure: d.attempts == 0}
	switch {
	case d.lost:
	case !d.from.handler.reportsUp:
		result.Evidence = oneOf(w, Unavailable, Unavailable, Failed)
	case w.calm && d.poison:
		result.Evidence = Failed
	case d.poison, !w.calm && w.chance(10):
		result.Evidence = oneOf(w, Failed, Failed, Requeued, Nothing)
	default:
		result.Evidence = Succeeded
	}
	ruling := w.finish(&d.Job, result)
	if result.Evidence == Unavailable && ruling == Charge {
		w.fail("%s is charged for an outage", d.ID)
	}
	w.soon(func() {
		switch {
		case d.acked || result.Evidence == Succeeded:
			w.end(d, !d.acked)
		case ruling == Park || ruling == Charge && d.attempts == 2:
			w.move(&d.Job)
			w.soon(func() { w.end(d, true) })
		case ruling == MakeWay && w.calm && !w.hasOtherProbe(d):
			w.parkProbe(d.handler) // The log asks an operator for this.
			w.ask(d, false)
		case ruling != Charge:
			w.ask(d, ruling == WaitFirst)
		default:
			d.attempts++
			w.retry(d)
		}
	})
}

// hasOtherProbe reports whether a good message could be the probe in the place of d.
func (w *world) hasOtherProbe(d *delivery) bool {
	return slices.ContainsFunc(d.from.deliveries, func(other *delivery) bool { return !other.poison && other.state != Waiting }) && d.from.Ordered
}

func (w *world) retry(d *delivery) {
	kind := oneOf(w, BetweenAttempts, BetweenAttempts, BeforeRequeue, Postponed)
	if !w.backOff(&d.Job, oneOf(w, time.Millisecond, time.Second), kind) {
		w.end(d, false)
		return
	}
	if d.phase = resting; kind == BetweenAttempts {
		d.ownSince = w.now
	}
	d.holds = d.holds && kind != Postponed
}

func (w *world) end(d *delivery, outcome bool) {
	if outcome && !d.lost {
		d.outcomes++
	}
	w.leave(&d.Job)
	w.forget(d)
}

// step goes to the next appointment or tick. It reports false if nothing is left to happen by the deadline.
func (w *world) step(deadline time.Time) bool {
	next, do := w.nextTick(), w.tick
	appointed := len(w.agenda) > 0 && (next.IsZero() || w.agenda[0].at.Before(next))
	if appointed {
		next, do = w.agenda[0].at, w.agenda[0].do
	}
	if next.IsZero() || next.After(deadline) {
		return false
	}
	if appointed {
		w.agenda = w.agenda[1:]
	}
	if next.After(w.now) {
		// Only the ticks that the machine has asked for may start anything.
		w.now = next.Add(-1)
		w.checkProgress()
		w.now = next
	}
	for _, d := range w.byJob {
		if d.is(kept) && w.now.Sub(d.keptAt) >= shortPatience {
			d.leads, d.holds = false, false // A suspect has had its time alone.
		}
	}
	do()
	w.settle()
	w.checkAccounts()
	return true
}
