package main

import (
	"context"
	"errors"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/topology"
)

// fault breaks something, and repairs it after a time between shortest and longest.
type fault struct {
	name              string
	shortest, longest time.Duration
	endsConsumer      bool
	endsBroker        bool
	// needsEmptyQueues makes it strike before its burst, and not in the middle.
	needsEmptyQueues bool
	// repair is nil where that is Spillway's job.
	inject, repair action
	// traces, if set, counts the signs that such a fault has had an effect. A scenario with none fails.
	traces func(result) int
}

type action func(context.Context, *blow) error

// blow is one occurrence of a fault.
type blow struct {
	*stage
	// The fault is part of a run or of a campaign, and the other is nil.
	run      *run
	campaign *campaign
	// node and consumer are the victims. In a run, they lead the work queue and have made the latest call.
	node     *testbroker.Node
	consumer *consumer
	// links are the proxies, and streams the directions, that a network fault affects.
	links   []*proxy
	streams []string
	began   time.Time
	// frozen is the process ID of a node that is stopped.
	frozen int
}

// Faults of the broker.
var (
	killBroker = fault{
		name: "kill the broker", longest: time.Second, endsBroker: true,
		inject: func(_ context.Context, b *blow) error {
			b.node.Kill()
			return nil
		},
		repair: func(_ context.Context, b *blow) error { return b.node.Start() },
	}
	// A frozen node keeps its sockets open, and answers nothing.
	freeze = fault{
		name: "freeze the broker", shortest: time.Second, longest: 5 * time.Second,
		inject: func(_ context.Context, b *blow) (err error) {
			if b.frozen, err = processID(b.node); err != nil {
				return err
			}
			return syscall.Kill(b.frozen, syscall.SIGSTOP)
		},
		repair: func(_ context.Context, b *blow) error { return syscall.Kill(b.frozen, syscall.SIGCONT) },
	}
	// The others of a cluster take this long to replace a silent leader, which then wakes up as if it still led.
	freezeLeader = freeze.lasting("freeze the leader", 8*time.Second, 12*time.Second)
	partition    = fault{
		name: "partition the leader from the cluster", shortest: 3 * time.Second, longest: 8 * time.Second, endsBroker: true,
		inject: func(_ context.Context, b *blow) error { return b.brokers.isolate(b.node) },
		repair: func(ctx context.Context, b *blow) error { return b.brokers.rejoin(ctx, b.node) },
	}
	memoryAlarm = fault{
		name: "raise a memory alarm", shortest: brokerTimeout, longest: 3 * brokerTimeout,
		inject: func(_ context.Context, b *blow) error { return setWatermark(b.node, "0.000001") },
		repair: func(_ context.Context, b *blow) error { return setWatermark(b.node, "0.6") },
	}
	// What was published during the alarm is still in the broker's sockets, and dies with it.
	killInAlarm = fault{
		name: "kill the broker in a memory alarm", shortest: brokerTimeout, longest: brokerTimeout + time.Second, endsBroker: true,
		inject: memoryAlarm.inject, repair: inTurn(killBroker.inject, killBroker.repair),
	}
)

// Faults of the service.
var (
	killConsumer = fault{
		name: "kill the consumer", endsConsumer: true,
		inject: func(_ context.Context, b *blow) error {
			b.consumer.end(syscall.SIGKILL)
			return nil
		},
		repair: func(ctx context.Context, b *blow) error { return b.consumer.start(ctx) },
	}
	restartConsumer = fault{
		name: "restart the consumer", endsConsumer: true,
		inject: func(ctx context.Context, b *blow) error { return b.consumer.stop(ctx) },
		repair: killConsumer.repair,
	}
	hang = fault{
		name: "hang past the consumer timeout", shortest: consumerTimeout + time.Second, longest: consumerTimeout + time.Second,
		inject: func(_ context.Context, b *blow) error { return b.consumer.ask(hangOne) },
		repair: func(_ context.Context, b *blow) error { return b.consumer.ask(release) },
		traces: func(r result) int { return r.balance.timedOut },
	}
	outage = fault{
		name: "take the dependency down", shortest: time.Second, longest: consumerTimeout + 2*time.Second,
		inject: func(_ context.Context, b *blow) error { return b.setDependencyDown(true) },
		repair: func(_ context.Context, b *blow) error {
			b.run.ledger.recordOutage(time.Since(b.began))
			return b.setDependencyDown(false)
		},
		traces: func(r result) int { return r.balance.refused },
	}
	restartInOutage = fault{
		name: "restart the consumer in an outage", shortest: time.Second / 2, longest: 2 * time.Second, endsConsumer: true,
		inject: outage.inject, repair: inTurn(restartConsumer.inject, restartConsumer.repair, wait(time.Second/2), outage.repair),
	}
	cutInOutage = fault{
		name: "cut the connections in an outage", shortest: time.Second / 2, longest: 2 * time.Second,
		inject: outage.inject, repair: inTurn(cut.inject, cut.repair, wait(time.Second/2), outage.repair),
	}
)

// Faults of the network between the services and the brokers.
var (
	cut = fault{
		name: "cut the connections", longest: 2 * time.Second,
		inject: onProxies(func(p *proxy, _ []string) error { return p.enable(false) }),
		repair: onProxies(func(p *proxy, _ []string) error { return p.enable(true) }),
	}
	// The services notice this cut at once, and connect again. The broker takes their old connections for alive until the repair.
	halfOpen = fault{
		name: "cut the connections unnoticed by the broker", shortest: time.Second, longest: 3 * time.Second,
		inject: inTurn(onReaders("suspend"), wait(time.Second/4), cut.inject, cut.repair),
		repair: onReaders("resume"),
	}
	// A stall delivers what it held back, late.
	stall = fault{
		name: "stall the connections", shortest: time.Second, longest: 5 * time.Second,
		inject: onProxies(func(p *proxy, streams []string) error { return p.delay(streams, time.Hour) }),
		repair: onProxies(func(p *proxy, streams []string) error { return p.delay(streams, 0) }),
	}
	// A black hole drops the data without a word, and closes the connections when it ends.
	blackHole = fault{
		name: "black-hole the connections", shortest: time.Second, longest: 5 * time.Second,
		inject: onProxies(func(p *proxy, streams []string) error { return p.addToxic(streams, "timeout") }),
		repair: onProxies(func(p *proxy, streams []string) error { return p.removeToxic(streams, "timeout") }),
	}
)

// What an operator does.
var (
	unbind = fault{
		name: "unbind the error queue and the way back from the waits",
		inject: onChannel(func(channel *amqp.Channel) error {
			var err error
			for _, arguments := range []amqp.Table{nil, topology.SpareArguments()} {
				err = errors.Join(err,
					channel.QueueUnbind(names.Error.Queue, names.Error.RoutingKey, names.Error.Exchange, arguments),
					channel.QueueUnbind(workQueue, workQueue, retryExchange, arguments))
			}
			return err
		}),
	}
	deleteExchanges = fault{
		name: "delete Spillway's exchanges",
		inject: onChannel(func(channel *amqp.Channel) (err error) {
			for _, exchange := range []string{names.Error.Exchange, names.DeadLetter.Exchange, retryExchange} {
				err = errors.Join(err, channel.ExchangeDelete(exchange, false, false))
			}
			return err
		}),
	}
	// Nothing can save the messages in a deleted queue. The promise covers those that are sent to it afterwards.
	deleteQueues = fault{
		name: "delete the empty parking and wait queues", needsEmptyQueues: true,
		inject: onChannel(func(channel *amqp.Channel) (err error) {
			for _, queue := range []string{names.Error.Queue, names.DeadLetter.Queue, waitQueue} {
				_, failure := channel.QueueDelete(queue, false, false, false)
				err = errors.Join(err, failure)
			}
			return err
		}),
	}
	// That binding is not Spillway's to restore. It has to park the inputs, whose replay then sends the outputs.
	unbindOutputs = fault{
		name: "unbind the outputs", shortest: time.Second / 2, longest: time.Second,
		inject: onChannel(func(channel *amqp.Channel) error { return channel.QueueUnbind(outputs, "", outputs, nil) }),
		repair: onChannel(declareOutputs),
	}
	replayUnderLoad = fault{
		name:   "replay the error queue",
		inject: func(ctx context.Context, b *blow) error { return b.run.replayAll(ctx) },
	}
	cutInReplay = fault{
		name: "cut the connections in a replay", longest: time.Second,
		inject: func(ctx context.Context, b *blow) error {
			return b.run.replayHalf(ctx, func() error { return cut.inject(ctx, b) })
		},
		repair: cut.repair,
	}
)

func (f fault) lasting(name string, shortest, longest time.Duration) fault {
	f.name, f.shortest, f.longest = name, shortest, longest
	return f
}

func inTurn(actions ...action) action {
	return func(ctx context.Context, b *blow) error {
		for _, act := range actions {
			if err := act(ctx, b); err != nil {
				return err
			}
		}
		return nil
	}
}

func wait(d time.Duration) action {
	return func(ctx context.Context, _ *blow) error { return pause(ctx, d) }
}

func onProxies(apply func(p *proxy, streams []string) error) action {
	return func(_ context.Context, b *blow) (err error) {
		for _, p := range b.links {
			err = errors.Join(err, apply(p, b.streams))
		}
		return err
	}
}

// onReaders suspends or resumes the Erlang processes that read the node's connections.
func onReaders(verb string) action {
	return func(_ context.Context, b *blow) error {
		_, err := b.node.Eval("[catch sys:" + verb + "(Reader, 1000) || Reader <- rabbit_networking:local_connections()], ok.")
		return err
	}
}

func onChannel(work func(*amqp.Channel) error) action {
	return func(_ context.Context, b *blow) error { return b.brokers.do(work) }
}
