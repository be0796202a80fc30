package outbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/sqlstore"
)

const (
	// The relay looks at the table at idlePoll, and as often as eagerPoll just after this process has stored a message.
	idlePoll  = 250 * time.Millisecond
	eagerPoll = 10 * time.Millisecond

	// When Relay's context ends, the confirms get until confirmGrace, and the database until settleGrace, so that a restart repeats nothing.
	confirmGrace = 3 * time.Second
	settleGrace  = 5 * time.Second

	// reminderInterval is how often a trouble that lasts is logged.
	reminderInterval = time.Minute
)

// outageWaits pace a relay that cannot use the database or the broker.
var outageWaits = backoff.Exponential{Initial: idlePoll, Multiplier: 2, Max: 2 * time.Second, Jitter: 0.2}

// Relay publishes the committed messages and deletes their rows, until ctx ends. It then finishes what is in flight,
// for five seconds at most, and returns nil. It outlasts outages of the database and the broker, which [Outbox.Health] shows.
//
// Run it in every replica: one works at a time, and one that dies at work is replaced after 15 seconds.
// Give it a preset's publisher, since Watermill's reports success for a message that reached no queue.
//
// A message that the publisher fails on is stuck. It is tried again after a second, and in the end
// every 30 seconds, and holds back only the later messages of its key. See [Outbox.Stuck].
func (o *Outbox) Relay(ctx context.Context, publisher message.Publisher) error {
	if publisher == nil {
		return errors.New("outbox: the publisher is nil")
	}
	host := bridge.HostOf(publisher)
	hostname, _ := os.Hostname()
	r := &relay{
		box:       o,
		table:     o.table,
		publisher: publisher,
		logger:    cmp.Or(o.logger, host.Logger).With(watermill.LogFields{"table": o.table.Name}),
		name:      sqlstore.Label(rand.Text()[:12] + " on " + hostname),
		stopping:  ctx.Done(),
	}
	defer o.relays.Watch(r.health)()
	defer host.WatchHealth(r.health)()

	lingering, release := linger(ctx.Done(), settleGrace)
	defer release()
	for failures := 0; ctx.Err() == nil; {
		if err := r.work(lingering); err != nil && ctx.Err() == nil {
			failures++
			r.fault = err
			r.report(err)
			flow.Sleep(outageWaits.After(failures), ctx.Done())
			continue
		}
		failures = 0
		r.awaitCommit()
	}
	return nil
}

// relay is one call of Relay. Only trouble and sendingSince are read by other goroutines.
type relay struct {
	box       *Outbox
	table     *table
	publisher message.Publisher
	logger    watermill.LoggerAdapter
	// name is the relay's in the lease.
	name     string
	stopping <-chan struct{}

	// nextRelease is when to look for held messages whose stuck one is gone.
	nextRelease time.Time

	// fault is why the latest work failed. It lasts until a pass succeeds, or there is nothing for this relay to do.
	fault        error
	loggedAt     time.Time
	trouble      atomic.Pointer[error]
	sendingSince atomic.Pointer[time.Time]
}

// work makes passes for as long as they get something done.
func (r *relay) work(ctx context.Context) error {
	v, err := r.look(ctx, r.table.runPlain)
	if err != nil {
		return err
	}
	if !r.hasWork(v) || v.leasedTo != "" && v.leasedTo != r.name {
		r.fault = nil
		r.report(v.trouble())
		return nil
	}
	// Leave the lease to a replica that can reach the broker, and the messages open to Cancel.
	if checked, ok := r.publisher.(interface{ Health() error }); ok {
		if err := checked.Health(); err != nil {
			return err
		}
	}
	return r.table.withLease(ctx, r.name, func(ctx context.Context) error {
		for r.hasWork(v) && !flow.Closed(r.stopping) {
			r.report(cmp.Or(r.fault, v.trouble()))
			progress, err := r.pass(ctx, v)
			if err != nil {
				return err
			}
			if r.fault = nil; !progress {
				break
			}
			if v, err = r.look(ctx, r.table.run); err != nil {
				return err
			}
		}
		r.report(v.trouble())
		return nil
	})
}

func (r *relay) look(ctx context.Context, run runner) (survey, error) {
	v, err := r.table.survey(ctx, run)
	if err != nil {
		return v, fmt.Errorf("cannot read the table: %w", err)
	}
	return v, nil
}

func (r *relay) hasWork(v survey) bool {
	return v.newestReady != 0 || v.anyDue || v.anyToRetry || r.releaseIsDue(v)
}

func (r *relay) releaseIsDue(v survey) bool {
	return v.anyHeld && (v.firstStuck == 0 || time.Now().After(r.nextRelease))
}

// awaitCommit returns when it is time to look at the table again. Nothing tells of a commit,
// but most follow soon after Publish, so the wait is a part of the time since then.
func (r *relay) awaitCommit() {
	if time.Since(*r.box.lastStored.Load()) < eagerPoll {
		flow.Sleep(eagerPoll, r.stopping)
		return
	}
	select {
	case <-r.stopping:
	case <-time.After(min(max(time.Since(*r.box.lastStored.Load())/3, eagerPoll), idlePoll)):
	case <-r.box.stored:
		flow.Sleep(eagerPoll, r.stopping)
	}
}

// report makes trouble, which may be nil, the relay's health. It logs the start, a reminder now and then, and the end.
func (r *relay) report(trouble error) {
	if trouble == nil {
		if r.trouble.Swap(nil) != nil {
			r.logger.Info("The outbox is sending again", nil)
		}
		return
	}
	trouble = guard.Loggable(trouble)
	if r.trouble.Swap(&trouble) == nil || time.Since(r.loggedAt) >= reminderInterval {
		r.loggedAt = time.Now()
		r.logger.Error("The outbox cannot send all its messages", trouble, nil)
	}
}

func (r *relay) health() error {
	if trouble := r.trouble.Load(); trouble != nil {
		return fmt.Errorf("outbox %s: %w", r.table.Name, *trouble)
	}
	if since := r.sendingSince.Load(); since != nil && time.Since(*since) > maxLag {
		return fmt.Errorf("outbox %s: the publisher has not returned for %s", r.table.Name, time.Since(*since).Round(time.Second))
	}
	return nil
}

// linger returns a context that ends a while after stop is closed. It has no values, so no span of the caller's becomes a message's.
func linger(stop <-chan struct{}, grace time.Duration) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		select {
		case <-stop:
			flow.Sleep(grace, ctx.Done())
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
