package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/lock"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/topology"
)

// Under lazy-connect, a refusal fails the start only if it comes lazyTries times, lazyPause apart.
const (
	lazyTries = 3
	lazyPause = 500 * time.Millisecond
)

// errStopping is no fault of the preset's while another subscription goes on.
var errStopping = broker.Mark(errors.New("shutting down"), health.ErrIdle)

// feed consumes one AMQP queue for its subscription.
type feed struct {
	*Subscription
	name         string
	fullPrefetch int
	prepare      func(context.Context, topology.OnChannel) error

	// forwarded is set for a queue that has copies from the work queue, and no dead-letter route.
	forwarded bool
	// yield is set for the feed of a partition, and ends the feed when another has the lock.
	yield func()
	// keys are those that come through this feed.
	keys keylog.Partition
	// release is set for the feed of a held key's queue.
	release *release

	offsets offsets
	// running counts the sessions that still have a message with the router. abandoned is closed when the drain stops waiting for those.
	running   sync.WaitGroup
	abandoned chan struct{}

	sizing
	reconnecting
	// trouble is why there is no session, and unreadable why the next will not last.
	trouble    atomic.Pointer[error]
	unreadable health.Notice
	// noSuspectsExpected is set once the side queue was found empty, until a redelivery or a loss.
	noSuspectsExpected atomic.Bool
	// skipsLock is set for the one session that follows a refusal of the lock.
	skipsLock atomic.Bool
	// resumedAt is when consuming last resumed after a loss.
	resumedAt atomic.Pointer[time.Time]
	// current is the session that consumes, or nil. standingBy is set while the queue has an exclusive consumer elsewhere.
	current    atomic.Pointer[session]
	standingBy atomic.Bool
}

func (s *Subscription) newFeed(name string, prefetch int, prepare func(context.Context, topology.OnChannel) error) *feed {
	return &feed{
		Subscription: s, name: name, fullPrefetch: prefetch, prepare: prepare,
		abandoned:    make(chan struct{}),
		sizing:       sizing{singlyEnded: make(chan struct{}, 1)},
		reconnecting: reconnecting{connection: s.Connection},
	}
}

// open returns the first session, which is nil if the feed has to wait for one, or an error that waiting will not mend.
func (f *feed) open(ctx context.Context) (*session, error) {
	if !f.LazyConnect {
		return f.openFirst(ctx)
	}
	// A broker that is known to be silent would keep each of a router's handlers waiting for the timeout.
	err := f.connection.Health()
	if err == nil {
		var first *session
		if first, err = f.outlastRefusals(ctx); !broker.IsUnanswered(err) && !broker.IsCutOff(err) {
			return first, err
		}
	}
	f.noteFailure("Cannot start consuming yet", err)
	return nil, nil
}

// outlastRefusals is openFirst for a cluster whose nodes are coming back. Such a node can answer from an outdated topology.
func (f *feed) outlastRefusals(ctx context.Context) (*session, error) {
	for try := 1; ; try++ {
		first, err := f.openFirst(ctx)
		if !broker.IsRefusal(err) || try == lazyTries || !flow.Sleep(lazyPause, ctx.Done()) {
			return first, err
		}
	}
}

func (f *feed) openFirst(ctx context.Context) (*session, error) {
	prefetch := f.prefetchFor(f.scheduled.Load().Demand)
	if prefetch == 0 || f.Queue.Partitions > 0 {
		return nil, f.prepare(ctx, f.connection.Do)
	}
	first, err := f.openSession(ctx, prefetch)
	switch {
	case errors.Is(err, errNotRunning), errors.Is(err, errPaused):
	case broker.IsInExclusiveUse(err), errors.Is(err, lock.ErrTaken):
		f.standBy()
	case broker.IsUnreadable(err), errors.Is(err, amqp.ErrClosed):
		// A message in another subscription's queue can cost the shared connection, and must not keep this one from starting.
		f.noteFailure("Cannot start consuming yet", err)
		first = f.reopen(ctx)
	case err != nil:
		return nil, err
	}
	return first, nil
}

// isQuorum is for the feed's own queue. That of a held key is always a quorum queue.
func (f *feed) isQuorum() bool { return f.release != nil || f.Queue.IsQuorum() }

func (f *feed) health() error {
	cause := f.unreadable.Err()
	if trouble := f.trouble.Load(); cause == nil && trouble != nil {
		cause = *trouble
	}
	if cause != nil {
		return fmt.Errorf("not consuming from queue %q: %w", f.name, cause)
	}
	return nil
}

// run has one session after another until ctx ends, and then drains. The first session may be nil.
func (f *feed) run(ctx context.Context, current *session) {
	current = f.runSessions(ctx, current)
	f.trouble.Store(&errStopping)
	f.drain()
	if current != nil {
		// Carriers have yet to give back what they were waiting for, and a stalled connection can hold them up.
		_ = current.link.Bounded(func() error { <-current.idle; return nil })
		current.close()
	}
	f.running.Wait()
	if f.connection != f.Connection {
		f.connection.Close()
	}
}

// runSessions returns the last session, which has stopped its intake and is still open, or nil.
func (f *feed) runSessions(ctx context.Context, current *session) *session {
	for current != nil || ctx.Err() == nil {
		if f.current.Store(current); current == nil {
			current = f.reopen(ctx)
			continue
		}
		switch cause := current.consume(); {
		case ctx.Err() != nil:
			return current
		case !errors.Is(cause, errResize):
			f.noteLoss(current, cause)
			current.close()
		case !current.handOver(ctx):
			return current
		default:
			f.failures = 0
		}
		current = nil
	}
	return nil
}

func (f *feed) drain() {
	defer close(f.abandoned)
	done := make(chan struct{})
	go func() {
		defer close(done)
		f.running.Wait()
	}()
	select {
	case <-done:
	case <-f.CutShort:
	case <-time.After(f.DrainTimeout):
		// With no timeout, the messages that were only waiting have had no time to leave.
		calling := f.DrainTimeout > 0 || f.scheduled.Count(scheduler.Dispatched, scheduler.Running, scheduler.AwaitingVerdict) > 0
		if calling && f.release == nil {
			f.Logger.Error("Handlers are still running, and their messages go back to the queue",
				fmt.Errorf("the drain timeout of %s has passed", f.DrainTimeout), nil)
		}
	}
}
