package topology

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/health"
)

// Declarer makes plans real, and keeps them so. It is safe for concurrent use.
type Declarer struct {
	connection *broker.Connection
	logger     watermill.LoggerAdapter
	// mayDeclare is false for a user without the configure permission. The Declarer then only checks.
	mayDeclare bool

	// turn is held while endpoints are repaired, or declared at their first use, and guards lastRepair.
	turn       chan struct{}
	lastRepair time.Time

	mu        sync.RWMutex
	endpoints map[endpointID]knownEndpoint
	queues    map[string]knownQueue

	logged    sync.Map // of the lines that appear only once
	repairErr atomic.Pointer[error]
	vanished  health.Notice
}

type endpointID struct {
	broker.Target
	queue string
}

func (e Endpoint) id() endpointID { return endpointID{e.Target, e.Queue} }

type knownEndpoint struct {
	Endpoint
	since time.Time
	// err is why it could not be declared at its first use. Such an endpoint is not repaired.
	err error
	// exclusive marks the way to an exclusive queue.
	exclusive bool
	// unbound is why the way to an exclusive queue is lost until its subscriber prepares it again.
	unbound error
	// doubted is set while it needs a spare binding.
	doubted bool
	// checkedAt is when it was last checked, and broken what could not be mended then.
	checkedAt time.Time
	broken    error
}

// knownQueue is a work queue.
type knownQueue struct {
	since     time.Time
	counts    amqp.Queue
	binding   binding
	checkedAt time.Time
}

// NewDeclarer returns a Declarer on a connection that never publishes, so that a memory alarm does not stall it.
func NewDeclarer(connection *broker.Connection, mayDeclare bool, logger watermill.LoggerAdapter) *Declarer {
	return &Declarer{
		connection: connection, logger: logger, mayDeclare: mayDeclare,
		turn:      make(chan struct{}, 1),
		endpoints: map[endpointID]knownEndpoint{},
		queues:    map[string]knownQueue{},
	}
}

// Prepare makes ready a work queue and everything that its messages can go to.
func (d *Declarer) Prepare(ctx context.Context, plan *Plan, q WorkQueue) error {
	if err := checkQueueName(plan.Queue); err != nil {
		return err
	}
	if err := plan.CheckKeys(q.Exclusive || q.AutoDelete); err != nil {
		return err
	}
	if err := d.provide(ctx, q, plan.parking()...); err != nil {
		return err
	}
	if err := d.prepareWorkQueue(ctx, plan, q); err != nil {
		return err
	}
	link, err := d.connection.Link(ctx)
	if err != nil {
		return err
	}
	plan.traits.since43.Store(link.AtLeast(4, 3))
	// The queue's type is known only now.
	if err := plan.CheckKeys(false); err != nil {
		return err
	}
	own := binding{q.BoundTo, q.ExchangeType}
	d.warnIfParkingIsCaught(plan, own)
	d.mu.Lock()
	d.queues[plan.Queue] = knownQueue{since: time.Now(), counts: d.queues[plan.Queue].counts, binding: own}
	d.mu.Unlock()

	// The plain way home is kept in any case, for what waits in queues that were declared with it.
	plain := plan.plainRoute()
	sides := append([]Endpoint{plain.home()}, plan.keyQueues()...)
	if plan.CrashLimit {
		sides = append(sides, plan.Suspects())
	}
	if err := d.provide(ctx, q, sides...); err != nil {
		return err
	}

	if keyed := plan.route(); keyed.keyed {
		err := d.provide(ctx, q, append([]Endpoint{keyed.home()}, plan.waitQueues(keyed)...)...)
		if !isDeniedOrMissing(err) {
			return err
		}
		// A service that ran without these exchanges must still start.
		plan.keyedDenied.Store(true)
		d.logger.Error("A message that is retried through the broker loses its routing key, and may miss the queue's dead-letter route",
			err, watermill.LogFields{"queue": plan.Queue})
	}
	return d.provide(ctx, q, plan.waitQueues(plain)...)
}

// provide declares or checks endpoints, and has them repaired from then on.
func (d *Declarer) provide(ctx context.Context, q WorkQueue, endpoints ...Endpoint) error {
	for _, e := range endpoints {
		err := d.checkNotCaught(e)
		switch {
		case err != nil:
		case !d.mayDeclare:
			err = d.check(ctx, e)
		case e.Arguments == nil && q.Exclusive:
			// No other connection may bind it.
			err = d.declare(ctx, e, q.OnOwnChannel)
		default:
			err = d.declare(ctx, e, d.ask)
		}
		if err != nil {
			return err
		}
		d.remember(e, nil)
		if e.Arguments == nil && q.Exclusive {
			d.change(e.id(), func(known *knownEndpoint) { known.exclusive = true })
		}
	}
	return nil
}

func (d *Declarer) remember(e Endpoint, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endpoints[e.id()] = knownEndpoint{Endpoint: e, since: time.Now(), err: err}
}

// Ensure declares an endpoint that no Prepare has, such as the wait queue of one handler's policy. It is cheap for any other.
func (d *Declarer) Ensure(ctx context.Context, e Endpoint) error {
	if err := d.checkNotCaught(e); err != nil || !d.mayDeclare || e.Arguments == nil {
		return err
	}
	if known, ok := d.recall(e); ok {
		return known.err
	}
	release, err := d.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if known, ok := d.recall(e); ok {
		return known.err
	}
	if err = d.declare(ctx, e, d.ask); ctx.Err() == nil {
		d.remember(e, err)
	}
	return err
}

// recall forgets a failure after a while, so that it is tried again, but not by every message.
func (d *Declarer) recall(e Endpoint) (knownEndpoint, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	known, ok := d.endpoints[e.id()]
	return known, ok && (known.err == nil || time.Since(known.since) < repairInterval)
}

func (d *Declarer) takeTurn(ctx context.Context) (release func(), _ error) {
	select {
	case d.turn <- struct{}{}:
		return func() { <-d.turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// firstTime reports whether this line has yet to be logged about this queue or exchange.
func (d *Declarer) firstTime(line, name string) bool {
	_, logged := d.logged.LoadOrStore(fmt.Sprint(line, "\x00", name), nil)
	return !logged
}

func (d *Declarer) infoOnce(line, kind, name string) {
	if d.firstTime(line, name) {
		d.logger.Info(line, watermill.LogFields{kind: name})
	}
}
