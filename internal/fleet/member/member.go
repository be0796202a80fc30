// Package member is a replica's side of the fleet. It obeys the stored orders, answers operators, and shares rate limits.
//
// Each part keeps trying by itself, and none can stop the replica from consuming.
package member

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"golang.org/x/time/rate"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/scheduler"
)

// Config describes a replica.
type Config struct {
	Identity
	Dial      broker.Config
	Prefix    string
	Reconnect backoff.Exponential
	// Declare allows the member to declare the fleet's exchange and streams.
	Declare bool
	// SharesLimits makes each handler's rate limit one for all replicas of the service.
	SharesLimits bool

	Scheduler *scheduler.Scheduler
	Intakes   *health.Intakes
	Health    func() error
	Logger    watermill.LoggerAdapter
}

// Member is one replica in a fleet. It is safe for concurrent use.
type Member struct {
	Config
	bus *transport.Bus

	following, answering, announcing *part
	// ignoring keeps a flood of malformed messages out of the log.
	ignoring rate.Sometimes
	// ordersChanged wakes keepTime.
	ordersChanged chan struct{}

	// applying is held while the scheduler is told of orders and shares. The scheduler can call the user's observers, so mu is not.
	applying sync.Mutex
	// applied is what the scheduler was last told of each queue.
	applied map[string]restriction

	mu     sync.Mutex
	book   orders.Book
	shares shares
	meter  meter
}

// New returns a Member that has yet to Run.
func New(config Config) *Member {
	m := &Member{
		Config: config, bus: transport.New(config.Dial, config.Prefix),
		ignoring:      rate.Sometimes{First: 10, Interval: 10 * time.Second},
		ordersChanged: make(chan struct{}, 1),
		book:          orders.Book{}, shares: newShares(config.Instance),
	}
	m.following = newPart(config, "Cannot read the fleet's orders, and goes on under those last known")
	m.answering = newPart(config, "Cannot hear the fleet's operators and replicas")
	m.announcing = newPart(config, "Cannot announce this replica to the fleet")
	return m
}

// Run returns when ctx has ended and the member has disconnected.
func (m *Member) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { m.following.keepRunning(ctx, m.followOrders) })
	running.Go(func() { m.answering.keepRunning(ctx, m.answerQuestions) })
	running.Go(func() { m.announcing.keepRunning(ctx, m.announce) })
	m.keepTime(ctx)
	m.bus.Close()
	running.Wait()
}

// AwaitOrders is called before each start of a consumer. It returns when the member knows the current orders and hears new ones.
// It also returns if the broker refuses that, or once the fleet has been out of reach for the broker timeout.
func (m *Member) AwaitOrders(ctx context.Context) {
	following, answering := m.following.settled(), m.answering.settled()
	for _, settled := range []<-chan struct{}{following, answering} {
		select {
		case <-settled:
		case <-ctx.Done():
		}
	}
}

func (m *Member) trouble() error {
	return cmp.Or(m.following.trouble(), m.answering.trouble(), m.announcing.trouble())
}

func (m *Member) ignore(cause error) {
	m.ignoring.Do(func() { m.Logger.Error("A message of the fleet is ignored", guard.Loggable(cause), nil) })
}

// withDeclared runs work, after declaring the stream if that is allowed. A user may be able to use
// a stream that it cannot declare, so a failed declaration matters only as the reason why work has failed.
func (m *Member) withDeclared(ctx context.Context, s transport.Stream, work func() error) error {
	var notDeclared error
	if m.Declare {
		notDeclared = m.bus.Declare(ctx, s)
	}
	err := work()
	switch {
	case notDeclared != nil && (transport.IsMissing(err) || errors.Is(err, broker.ErrUnroutable)):
		return notDeclared
	case transport.IsMissing(err) && !m.Declare:
		return broker.Mark(err, broker.ErrRefused)
	}
	return err
}
