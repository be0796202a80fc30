package main

import (
	"context"
	"errors"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/testbroker"
)

// target is what a fault can hit: a node, and the consumer that reaches it through the proxy.
type target struct {
	node     *testbroker.Node
	proxy    *proxy
	consumer *consumer
}

// fault breaks something, and repairs it after a time between shortest and longest.
type fault struct {
	name              string
	shortest, longest time.Duration
	endsConsumer      bool
	endsBroker        bool
	inject, repair    func(context.Context, blow) error
}

// blow is one occurrence of a fault.
type blow struct {
	target
	// streams are the directions that a network fault affects.
	streams []string
}

var (
	killBroker = fault{
		name: "kill the broker", longest: time.Second, endsBroker: true,
		inject: func(_ context.Context, b blow) error {
			b.node.Kill()
			return nil
		},
		repair: func(_ context.Context, b blow) error { return b.node.Start() },
	}
	killConsumer = fault{
		name: "kill the consumer", endsConsumer: true,
		inject: func(_ context.Context, b blow) error {
			b.consumer.end(syscall.SIGKILL)
			return nil
		},
		repair: startConsumer,
	}
	restartConsumer = fault{
		name: "restart the consumer", endsConsumer: true,
		inject: func(ctx context.Context, b blow) error { return b.consumer.stop(ctx) },
		repair: startConsumer,
	}
	cut = fault{
		name: "cut the connections", longest: 2 * time.Second,
		inject: func(_ context.Context, b blow) error { return b.proxy.enable(false) },
		repair: func(_ context.Context, b blow) error { return b.proxy.enable(true) },
	}
	// A stall delivers what it held back, late.
	stall = fault{
		name: "stall the connections", shortest: time.Second, longest: 7 * time.Second,
		inject: func(_ context.Context, b blow) error { return b.proxy.delay(b.streams, time.Hour) },
		repair: func(_ context.Context, b blow) error { return b.proxy.delay(b.streams, 0) },
	}
	// A black hole drops the data without a word, and closes the connections when it ends.
	blackHole = fault{
		name: "black-hole the connections", shortest: time.Second, longest: 7 * time.Second,
		inject: func(_ context.Context, b blow) error { return b.proxy.addToxic(b.streams, "timeout") },
		repair: func(_ context.Context, b blow) error { return b.proxy.removeToxic(b.streams, "timeout") },
	}
	memoryAlarm = fault{
		name: "raise a memory alarm", shortest: brokerTimeout + time.Second, longest: 2*brokerTimeout + time.Second,
		inject: func(_ context.Context, b blow) error {
			// rabbitmqctl takes seconds to start, in which the burst would be through.
			return errors.Join(b.consumer.ask(holdHandlers), setWatermark(b.node, "0.000001"), b.consumer.ask(releaseHandlers))
		},
		repair: func(_ context.Context, b blow) error { return setWatermark(b.node, "0.6") },
	}
	// What was published during the alarm is still in the broker's sockets, and dies with it.
	killInAlarm = fault{
		name: "kill the broker in a memory alarm", shortest: brokerTimeout, longest: brokerTimeout + time.Second, endsBroker: true,
		inject: memoryAlarm.inject,
		repair: func(_ context.Context, b blow) error {
			b.node.Kill()
			return b.node.Start()
		},
	}
	unbind = fault{
		name: "unbind the error queue",
		inject: func(_ context.Context, b blow) error {
			parking := b.consumer.config.Settings.Topology.Error
			return cluster{b.node}.do(func(channel *amqp.Channel) error {
				return channel.QueueUnbind(parking.Queue, parking.RoutingKey, parking.Exchange, nil)
			})
		},
		// That is Spillway's job.
		repair: func(context.Context, blow) error { return nil },
	}
)

func startConsumer(ctx context.Context, b blow) error { return b.consumer.start(ctx) }

func setWatermark(node *testbroker.Node, fraction string) error {
	_, err := node.Ctl("set_vm_memory_high_watermark", fraction)
	return err
}
