package acceptance

import (
	"os"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqpv3 "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/presetv3"
)

// driver is one way to consume with Spillway.
type driver struct {
	name    string
	own, v3 bool
}

var (
	watermills = driver{name: "watermill"}
	spillways  = driver{name: "spillway", own: true}
	drivers    = []driver{watermills, spillways}
	// bothSubscribers has the two versions of watermill-amqp too, at no more cost than drivers.
	bothSubscribers = []driver{watermills, {name: "spillway-v3", own: true, v3: true}}
	everyDriver     = []driver{watermills, spillways, {name: "watermill-v3", v3: true}, {name: "spillway-v3", own: true, v3: true}}
)

// frontDoor is what the presets for v2 and v3 have in common.
type frontDoor interface {
	Middleware(message.HandlerFunc) message.HandlerFunc
	NewSubscriber() (*preset.Subscriber, error)
	Health() error
	Close() error
}

func (d driver) open(config amqp.Config, settings preset.Settings, logger watermill.LoggerAdapter, options ...preset.Option) (frontDoor, error) {
	if d.v3 {
		return presetv3.New(asV3(config), settings, logger, options...)
	}
	return preset.New(config, settings, logger, options...)
}

func (d driver) subscriber(rabbit frontDoor, logger watermill.LoggerAdapter) (message.Subscriber, error) {
	switch {
	case d.own:
		return rabbit.NewSubscriber()
	case d.v3:
		return amqpv3.NewSubscriber(rabbit.(*presetv3.Preset).Config(), logger)
	}
	return amqp.NewSubscriber(rabbit.(*preset.Preset).Config(), logger)
}

// asV3 converts the fields that the tests set.
func asV3(c amqp.Config) amqpv3.Config {
	v3 := amqpv3.NewDurableQueueConfig(c.Connection.AmqpURI)
	v3.Connection.TLSConfig, v3.Connection.AmqpConfig = c.Connection.TLSConfig, c.Connection.AmqpConfig
	v3.Marshaler = c.Marshaler
	v3.Exchange.GenerateName, v3.Exchange.Type, v3.Exchange.Durable = c.Exchange.GenerateName, c.Exchange.Type, c.Exchange.Durable
	v3.Queue.GenerateName, v3.Queue.Arguments = amqpv3.QueueNameGenerator(c.Queue.GenerateName), c.Queue.Arguments
	v3.Queue.Exclusive, v3.Consume.Exclusive, v3.Consume.Arguments = c.Queue.Exclusive, c.Consume.Exclusive, c.Consume.Arguments
	v3.Consume.NoRequeueOnNack, v3.Consume.Qos = c.Consume.NoRequeueOnNack, amqpv3.QosConfig(c.Consume.Qos)
	return v3
}

// onEachSubscriber runs a test on Watermill's subscriber and on Spillway's.
func onEachSubscriber(t *testing.T, test func(*testing.T, *fixture)) { onEach(t, drivers, test) }

// onEachVersion also runs it with watermill-amqp v3. That is for a test of what presetv3 converts, or of how Watermill's subscriber behaves.
func onEachVersion(t *testing.T, test func(*testing.T, *fixture)) { onEach(t, everyDriver, test) }

func onEach(t *testing.T, drivers []driver, test func(*testing.T, *fixture)) {
	t.Parallel()
	for _, d := range drivers {
		t.Run(d.name, func(t *testing.T) { test(t, on(t, d)) })
	}
}

// onEachQueueType runs a test for each of the drivers, on a classic and on a quorum queue.
func onEachQueueType(t *testing.T, drivers []driver, test func(*testing.T, *fixture)) {
	t.Parallel()
	for _, d := range drivers {
		for _, kind := range []string{"classic", "quorum"} {
			t.Run(d.name+"/"+kind, func(t *testing.T) {
				f := on(t, d)
				f.config.Queue.Arguments = table{"x-queue-type": kind}
				test(t, f)
			})
		}
	}
}

// onEachVirtualHost runs a test for each driver in a virtual host of its own, where it can set policies.
func onEachVirtualHost(t *testing.T, drivers []driver, test func(*testing.T, *fixture, *testbroker.VirtualHost)) {
	t.Parallel()
	for _, d := range drivers {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			host := testbroker.NewVirtualHost(t)
			test(t, newFixture(t, d, host.Client), host)
		})
	}
}

// onEachReconnecting runs a test that costs the subscriber its connection, which goes through the proxy.
// Watermill's subscriber has a data race of its own when it reconnects, so its turn is taken by a child process.
func onEachReconnecting(t *testing.T, drivers []driver, test func(*testing.T, *fixture, *testbroker.Proxy)) {
	t.Parallel()
	for _, d := range drivers {
		t.Run(d.name, func(t *testing.T) {
			f := on(t, d)
			if !d.own && os.Getenv("GORACE") != testbroker.NoRaceReports {
				testbroker.RunInChildProcess(t, "GORACE="+testbroker.NoRaceReports, "AMQP_URL="+f.URL)
				return
			}
			proxy := testbroker.NewProxy(t, f.URL)
			f.config.Connection.AmqpURI = proxy.URL
			test(t, f, proxy)
		})
	}
}
