package main

import (
	"slices"
	"time"

	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/preset"
)

const (
	workQueue = "chaos.work"
	// warmUp is how many messages go before the first fault. They open every channel that a consumer opens on demand.
	warmUp = 600
	// brokerTimeout is short, so that a fault of a few seconds outlasts it.
	brokerTimeout = 3 * time.Second
)

// scenario is one run, on brokers of its own.
type scenario struct {
	name string
	// nodes is the size of the cluster. Each node has one consumer process.
	nodes   int
	service serviceConfig
	faults  []fault
	// burst is how many messages flow around each fault.
	burst int
}

func (s scenario) messages() int { return warmUp + s.burst*len(s.faults) }

func fullScenarios() []scenario {
	// Watermill's subscriber handles one message at a time.
	const burst, serialBurst = 4600, 2000
	all := []fault{
		killBroker, killBroker, killInAlarm, killConsumer, killConsumer, restartConsumer,
		cut, cut, stall, stall, blackHole, memoryAlarm, unbind,
	}
	leaders := append(slices.Repeat([]fault{killBroker}, 4), killConsumer, cut, stall, unbind)
	return []scenario{
		{"watermill/classic", 1, stock(topology.Classic), all, serialBurst},
		{"watermill/quorum", 1, stock(topology.Quorum, delayedRetry), all, serialBurst},
		{"spillway/classic", 1, own(topology.Classic, concurrency(16), delayedRetry, statefulRetry), all, burst},
		{"spillway/quorum", 1, own(topology.Quorum, concurrency(4), delayedRetry, crashLimit), all, burst},
		{"spillway/cluster", 3, own(topology.Quorum, concurrency(8), delayedRetry), leaders, burst},
		{"ack-before-confirm", 1, ackingEarly(own(topology.Classic, concurrency(4))), []fault{killInAlarm}, burst},
	}
}

func shortScenarios() []scenario {
	return []scenario{
		{"watermill/classic", 1, stock(topology.Classic), []fault{killConsumer, restartConsumer, cut, unbind}, 800},
		{
			"spillway/quorum", 1, own(topology.Quorum, concurrency(4), delayedRetry, crashLimit),
			[]fault{killBroker, killConsumer, restartConsumer, cut, stall, memoryAlarm, unbind}, 1500,
		},
	}
}

type feature func(*preset.Settings)

// stock is a service on Watermill's subscriber, with the default settings but for shorter waits.
func stock(queueType string, features ...feature) serviceConfig {
	settings := preset.DefaultSettings()
	settings.Topology.QueueType = queueType
	settings.Prefetch = 100
	settings.Retry.InitialInterval = time.Millisecond
	settings.RequeuePause = 200 * time.Millisecond
	settings.BrokerTimeout = brokerTimeout
	for _, turnOn := range features {
		turnOn(&settings)
	}
	return serviceConfig{Settings: settings}
}

// own is the same service on Spillway's subscriber.
func own(queueType string, features ...feature) serviceConfig {
	config := stock(queueType, features...)
	config.OwnSubscriber = true
	return config
}

func ackingEarly(config serviceConfig) serviceConfig {
	config.AckBeforeConfirm = true
	return config
}

func concurrency(handlers int) feature {
	return func(s *preset.Settings) { s.Concurrency = handlers }
}

func delayedRetry(s *preset.Settings) { s.DelayedRetry = []time.Duration{500 * time.Millisecond} }

func statefulRetry(s *preset.Settings) {
	s.Retry.Stateless, s.Retry.InitialInterval = false, 50*time.Millisecond
}

// crashLimit is above a scenario's kills of the consumer: each is charged to whichever suspect is running.
func crashLimit(s *preset.Settings) { s.CrashLimit = 3 }
