package console

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/broker"
)

const (
	depthInterval  = time.Second
	waitInterval   = 5 * time.Second
	doctorInterval = 15 * time.Second
	// maxLag keeps the first viewer after a quiet time from being shown what the last one saw.
	maxLag        = time.Minute
	maxWaitQueues = 200
)

// monitor asks the broker what needs no scan. It asks only while somebody looks, and once for all viewers.
type monitor struct {
	config Config
	queues []*parkingQueue

	// parked has a depth for each of queues.
	parked  polled[[]depth]
	waiting polled[waitDepths]
	checkup polled[checkup]
}

// depth is a queue's depth, or why there is none.
type depth struct {
	errorqueue.Depth
	Name string
	Err  error
}

func (d depth) IsMissing() bool { return errors.Is(d.Err, errorqueue.ErrNoQueue) }

// isUnreachable tells a broker that is away or refuses the login from a fault of this one queue.
func (d depth) isUnreachable() bool {
	return d.Err != nil && !d.IsMissing() && !errors.Is(d.Err, errorqueue.ErrDepthUnknown) && !broker.IsRefusal(d.Err)
}

type waitDepths struct {
	Queues  []depth
	LeftOut int
}

func newMonitor(config Config, tasks *tasks, queues []*parkingQueue) *monitor {
	m := &monitor{config: config, queues: queues}
	m.parked = polled[[]depth]{tasks: tasks, interval: depthInterval, fetch: m.countParked}
	m.waiting = polled[waitDepths]{tasks: tasks, interval: waitInterval, fetch: m.countWaiting}
	m.checkup = polled[checkup]{tasks: tasks, interval: doctorInterval, fetch: m.check}
	return m
}

func (m *monitor) countParked(ctx context.Context) []depth {
	depths := make([]depth, len(m.queues))
	var counting sync.WaitGroup
	for i, q := range m.queues {
		counting.Go(func() { depths[i] = q.count(ctx, q.name) })
	}
	counting.Wait()
	return depths
}

// count can count any queue, on the connection of this one.
func (q *parkingQueue) count(ctx context.Context, name string) depth {
	d := depth{Name: name}
	var queue *errorqueue.Queue
	if queue, d.Err = q.open(ctx); d.Err == nil {
		d.Depth, d.Err = queue.Depth(ctx, name)
	}
	return d
}

func (m *monitor) countWaiting(ctx context.Context) (w waitDepths) {
	names := m.config.WaitQueues
	if m.config.ManagementURL != "" {
		found, _ := m.checkup.get()
		names = slices.Concat(names, found.WaitQueues)
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	w.LeftOut = max(len(names)-maxWaitQueues, 0)

	var via *parkingQueue
	var err error
	for _, via = range m.queues {
		if _, err = via.open(ctx); err == nil {
			break
		}
	}
	for _, name := range names[:len(names)-w.LeftOut] {
		// After one failure to reach the broker, the others would only wait as long for theirs.
		d := depth{Name: name, Err: errorqueue.ErrDepthUnknown}
		if err == nil {
			if d = via.count(ctx, name); d.isUnreachable() {
				err = d.Err
			}
		}
		w.Queues = append(w.Queues, d)
	}
	return w
}

func (m *monitor) check(ctx context.Context) checkup {
	c, at := m.config, time.Now()
	report, err := doctor.Check(ctx, doctor.Config{
		URL: c.URL, ManagementURL: c.ManagementURL, Credentials: c.Credentials, TLS: c.TLS, Timeout: c.Timeout,
		Settings: c.Settings, ParkingQueues: m.otherQueues(),
	})
	return checkup{report, err, at}
}

// otherQueues leaves out the queues of the settings, which the doctor finds by itself, and misses only if they are needed.
func (m *monitor) otherQueues() []string {
	t := m.config.Settings.Topology
	return slices.DeleteFunc(slices.Clone(m.config.Queues), func(name string) bool {
		return name == t.Error.Queue || name == t.DeadLetter.Queue
	})
}

// polled is a value that is fetched in the background, so that no page waits for the broker.
type polled[T any] struct {
	tasks    *tasks
	interval time.Duration
	fetch    func(context.Context) T

	mu       sync.Mutex
	value    T
	fetching bool
	// askedAt and answeredAt span the fetch that gave value.
	askedAt, answeredAt time.Time
	// outdatedAt is when somebody last wanted a newer value.
	outdatedAt time.Time
}

// get returns the latest value and when it was asked for, or zeros if there is no recent one.
// It renews the value for later calls.
func (p *polled[T]) get() (T, time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.fetching && (time.Since(p.answeredAt) >= p.interval || p.askedAt.Before(p.outdatedAt)) {
		p.fetching = true
		p.tasks.start(p.renew)
	}
	if time.Since(p.answeredAt) > p.interval+maxLag {
		return *new(T), time.Time{}
	}
	return p.value, p.askedAt
}

// outdate makes the next get fetch again, however recent the value is.
func (p *polled[T]) outdate() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outdatedAt = time.Now()
}

func (p *polled[T]) isOutdated() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.askedAt.Before(p.outdatedAt)
}

func (p *polled[T]) renew(ctx context.Context) {
	askedAt := time.Now()
	value := p.fetch(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.value, p.fetching, p.askedAt, p.answeredAt = value, false, askedAt, time.Now()
}
