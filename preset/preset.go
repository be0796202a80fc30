package preset

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/consumer"
	"github.com/spillway/spillway/internal/fleet/member"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/stock"
	"github.com/spillway/spillway/internal/topology"
)

// ErrClosed is found in the error of a call on a Preset, a Subscriber or a Publisher that has been closed.
var ErrClosed = broker.ErrClosed

var errPresetClosed = broker.Mark(errors.New("the preset is closed"), ErrClosed)

// Preset is the reliability layer for one virtual host of one broker. It is safe for concurrent use.
type Preset struct {
	setup
	logger  watermill.LoggerAdapter
	address broker.Address
	source  source

	// A memory alarm stalls a connection that publishes, and consumers must be able to start during one.
	declaring, parking *broker.Connection
	declarer           *topology.Declarer
	mover              *mover.Mover
	pipeline           *pipeline.Pipeline

	subscriptions, publishers health.Registry
	intakes                   health.Intakes

	identity member.Identity
	// member is nil without a fleet.
	member *member.Member

	group consumer.Group

	noteNoRequeue, noteUnusedSettings, startSigning sync.Once

	open     context.Context
	shutDown context.CancelFunc
	mu       sync.Mutex
	closers  sync.WaitGroup
}

// New connects to the broker that config names, and returns a Preset that builds on config without changing it.
// Exchanges and queues are declared when a subscription starts. The logger may be nil.
func New(config amqp.Config, settings Settings, logger watermill.LoggerAdapter, options ...Option) (*Preset, error) {
	checked, err := newSetup(settings, withNodes(config, settings, options))
	if err != nil {
		return nil, err
	}
	if err := validateConfig(config); err != nil {
		return nil, err
	}
	p := &Preset{setup: checked, logger: cmp.Or[watermill.LoggerAdapter](logger, watermill.NopLogger{})}
	p.identity = member.NewIdentity(settings.Fleet.Service, settings.Fleet.Version)
	p.source = p.newSource(config)
	if p.address, err = p.source.dial.Address(); err != nil {
		return nil, err
	}

	p.declaring = broker.NewConnection(p.source.dial, "topology")
	p.parking = broker.NewConnection(p.source.dial, "parking")
	p.declarer = topology.NewDeclarer(p.declaring, settings.Topology.Declare, p.logger)
	p.mover = mover.New(p.parking, p.declarer)
	p.pipeline = pipeline.New(p.pipelineConfig(p.logger, p.foreignQueue))
	p.open, p.shutDown = context.WithCancel(context.Background())

	// Parking must not be the first to find out that the login no longer works.
	for _, connection := range []*broker.Connection{p.declaring, p.parking} {
		if err := connection.Start(p.open); err != nil {
			_ = p.Close()
			return nil, err
		}
	}
	if err := p.parking.Health(); err != nil {
		p.logger.Error("Starting without the broker, and connecting in the background", err, nil)
	}
	p.parking.KeepOpen(p.source.reconnect())
	p.closers.Go(func() { p.declarer.Watch(p.open, p.source.reconnect()) })
	p.joinFleet()
	p.startWatchers()
	return p, nil
}

// Middleware retries, classifies, acks and parks as the settings say. Add it to the router, or to single handlers.
//
// Middleware added after it runs once for each attempt, and sees the handler's error, so a transaction belongs there.
// Middleware added before it runs once for each delivery, sees no error for a message
// that was parked or delayed, and must pass on the message itself and not a copy.
//
// A message from another Pub/Sub has all its attempts in the process, and is then parked in RabbitMQ like any other.
func (p *Preset) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return stock.Intercept(p.pipeline.Middleware(h))
}

// Close closes the preset's connections, Subscribers and Publishers, and does not wait for running handlers.
// So close the router first. The error is always nil.
func (p *Preset) Close() error {
	p.mu.Lock()
	p.shutDown()
	p.mu.Unlock()
	p.declaring.Close()
	p.closers.Wait()
	p.parking.Close()
	p.pipeline.Scheduler.Close()
	return nil
}

// background starts work that Close waits for. The work has to end when p.open does.
func (p *Preset) background(work func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open.Err() != nil {
		return errPresetClosed
	}
	p.closers.Go(work)
	return nil
}
