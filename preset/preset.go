package preset

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/consumer"
	"github.com/spillway/spillway/internal/topology"
)

var errClosed = errors.New("the preset is closed")

// Preset is the reliability layer for one virtual host of one broker. It is safe for concurrent use.
type Preset struct {
	settings  Settings
	logger    watermill.LoggerAdapter
	policy    *policy
	byHandler map[string]*policy

	address broker.Address
	source  *source

	// A memory alarm stalls a connection that publishes, and consumers must be able to start during one.
	declaring, publishing *broker.Connection
	declarer              *topology.Declarer
	publisher             *broker.Publisher

	gate      *consumer.Gate
	group     consumer.Group
	channels  sync.Map // of *amqp091.Channel to *channelState
	notices   sync.Map // of the log lines that appear only once
	installed func()
	inUse     chan struct{}

	open     context.Context
	shutDown context.CancelFunc
	mu       sync.Mutex
	closers  sync.WaitGroup
}

// New connects to the broker that config names, and returns a Preset that builds on config without changing it.
// Exchanges and queues are declared when a subscription starts. The logger may be nil.
func New(config amqp.Config, settings Settings, logger watermill.LoggerAdapter, options ...Option) (*Preset, error) {
	if err := validate(config, settings); err != nil {
		return nil, err
	}
	p := &Preset{
		settings: settings,
		logger:   cmp.Or[watermill.LoggerAdapter](logger, watermill.NopLogger{}),
		gate:     consumer.NewGate(),
		inUse:    make(chan struct{}),
	}
	p.installed = sync.OnceFunc(func() { close(p.inUse) })

	var err error
	if p.policy, p.byHandler, err = newPolicies(settings.Policy, options, p.logger); err != nil {
		return nil, err
	}
	dial := dialConfig(config.Connection, settings)
	if p.address, err = dial.Address(); err != nil {
		return nil, err
	}
	p.source = p.newSource(config, dial)

	p.declaring = broker.NewConnection(dial, "spillway declarer")
	p.publishing = broker.NewConnection(dial, "spillway publisher")
	p.declarer = topology.NewDeclarer(p.declaring, p.logger)
	p.publisher = broker.NewPublisher(p.publishing)
	if _, err := p.declaring.Link(context.Background()); err != nil {
		return nil, err
	}

	p.open, p.shutDown = context.WithCancel(context.Background())
	if settings.Topology.Declare {
		p.closers.Go(func() { p.declarer.Watch(p.open, p.source.reconnect()) })
	}
	return p, nil
}

// Config returns the config given to [New], prepared for [amqp.NewSubscriber]. Use it together with [Preset.Middleware].
//
// Its marshaler accepts headers of every type, and its topology builder also declares the parking and wait queues.
// NoRequeueOnNack is off, because Watermill also nacks healthy messages when it shuts down.
func (p *Preset) Config() amqp.Config { return p.source.stockConfig() }

// ConfigFor is [Preset.Config] for another config on the same broker and virtual host, such as that of one CQRS handler.
// If it names another broker, subscribing fails.
func (p *Preset) ConfigFor(config amqp.Config) amqp.Config { return p.sourceFor(config).stockConfig() }

// Close closes the preset's connections and its Subscribers, and does not wait for running handlers.
// So close the router first. The error is always nil.
func (p *Preset) Close() error {
	p.mu.Lock()
	p.shutDown()
	p.mu.Unlock()
	p.declaring.Close()
	p.closers.Wait()
	p.publishing.Close()
	return nil
}

// background starts work that Close waits for. The work has to end when p.open does.
func (p *Preset) background(work func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open.Err() != nil {
		return errClosed
	}
	p.closers.Go(work)
	return nil
}

// firstTime reports whether the preset has yet to give the notice with this key.
func (p *Preset) firstTime(key string) bool {
	_, given := p.notices.LoadOrStore(key, nil)
	return !given
}
