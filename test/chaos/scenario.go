package main

import (
	"slices"
	"time"

	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/preset"
)

const (
	workQueue     = "chaos.work"
	waitQueue     = workQueue + ".wait.300ms"
	retryExchange = "chaos.retry"
	// outputs names the exchange that takes the handler's outputs, and the queue behind it.
	outputs = "chaos.outputs"
	// warmUp is how many messages go before the first fault. They open every channel that a consumer opens on demand.
	warmUp = 600

	// These are short, so that a fault of a few seconds outlasts them.
	brokerTimeout   = 2 * time.Second
	consumerTimeout = 4 * time.Second
	probeInterval   = 100 * time.Millisecond
	retryDelay      = 300 * time.Millisecond
)

// names are those of the parking queues and their exchanges.
var names = preset.DefaultSettings().Topology

// scenario is one run, on brokers of its own.
type scenario struct {
	name string
	// nodes is the size of the cluster. There are as many consumer processes.
	nodes   int
	service serviceConfig
	faults  []fault
	// burst is how many messages flow around each fault.
	burst int
}

func (s scenario) messages() int { return warmUp + s.burst*len(s.faults) }

func (s scenario) promise() promise {
	settings := s.service.Settings
	return promise{
		attempts: s.service.attempts(), inbox: s.service.Inbox, ordered: settings.OrderBy != "",
		processes: s.nodes, concurrency: settings.Concurrency,
	}
}

func fullScenarios() []scenario {
	// Watermill's subscriber handles one message at a time, and a cluster writes each three times.
	const burst, serialBurst, clusterBurst = 4000, 1500, 2500
	all := []fault{
		killBroker, killInAlarm, freeze, memoryAlarm,
		killConsumer, restartConsumer, hang, outage, restartInOutage, cutInOutage,
		cut, halfOpen, stall, blackHole,
		unbind, deleteExchanges, deleteQueues, unbindOutputs, replayUnderLoad, cutInReplay,
	}
	twice, thrice := slices.Repeat(all, 2), slices.Repeat(all, 3)
	leaders := []fault{
		killBroker, killBroker, partition, partition, partition, freezeLeader, freezeLeader, memoryAlarm,
		killConsumer, restartConsumer, hang, outage, cut, deleteExchanges, replayUnderLoad,
	}
	return []scenario{
		{"watermill/classic", 1, stock(topology.Classic), all, serialBurst},
		{"watermill/inbox", 1, stock(topology.Quorum, delayedRetry, withInbox), all, serialBurst},
		{"spillway/classic", 1, own(topology.Classic, concurrency(16), delayedRetry, statefulRetry), thrice, burst},
		{"spillway/quorum", 1, own(topology.Quorum, concurrency(16), delayedRetry, crashLimit), twice, burst},
		{"spillway/inbox", 1, own(topology.Quorum, concurrency(8), delayedRetry, withInbox, finishOnDisconnect), twice, burst},
		{"order/classic", 1, own(topology.Classic, concurrency(16), ordered), thrice, burst},
		{"order/quorum", 1, own(topology.Quorum, concurrency(16), ordered), twice, burst},
		{"cluster/competing", 3, own(topology.Quorum, concurrency(8), delayedRetry, defaultPause), leaders, clusterBurst},
		{"cluster/order", 3, own(topology.Quorum, concurrency(16), ordered, singleActiveConsumer, withInbox, defaultPause), leaders, clusterBurst},
		{"ack-before-confirm", 1, own(topology.Classic, concurrency(16), ackBeforeConfirm), []fault{killConsumer, cut}, burst},
	}
}

func shortScenarios() []scenario {
	return []scenario{
		{
			"watermill/classic", 1, stock(topology.Classic),
			[]fault{killConsumer, restartConsumer, cut, outage, unbind, unbindOutputs}, 800,
		},
		{
			"spillway/inbox", 1, own(topology.Quorum, concurrency(8), delayedRetry, crashLimit, withInbox),
			[]fault{killBroker, killConsumer, restartConsumer, stall, memoryAlarm, deleteExchanges, cutInReplay}, 1500,
		},
		{
			"order/quorum", 1, own(topology.Quorum, concurrency(16), ordered),
			[]fault{killConsumer, restartInOutage, halfOpen, freeze, hang, replayUnderLoad}, 1500,
		},
	}
}

type feature func(*serviceConfig)

// stock is a service on Watermill's subscriber, with the default settings but for shorter waits and a retry exchange.
func stock(queueType string, features ...feature) serviceConfig {
	settings := preset.DefaultSettings()
	settings.Topology.QueueType, settings.Topology.RetryExchange = queueType, retryExchange
	settings.Prefetch = 100
	settings.Retry.InitialInterval = time.Millisecond
	settings.RequeuePause = 200 * time.Millisecond
	settings.BrokerTimeout = brokerTimeout
	settings.Outage = preset.Outage{ProbeInterval: probeInterval, MaxProbeInterval: 4 * probeInterval}
	config := serviceConfig{Settings: settings}
	for _, turnOn := range features {
		turnOn(&config)
	}
	return config
}

// own is the same service on Spillway's subscriber.
func own(queueType string, features ...feature) serviceConfig {
	config := stock(queueType, features...)
	config.OwnSubscriber = true
	return config
}

func concurrency(handlers int) feature {
	return func(c *serviceConfig) { c.Settings.Concurrency = handlers }
}

func statefulRetry(c *serviceConfig) {
	c.Settings.Retry.Stateless, c.Settings.Retry.InitialInterval = false, 50*time.Millisecond
}

// defaultPause is for a cluster, whose elections cannot be shortened. The wait for a queue that refuses messages meanwhile grows with the pause.
func defaultPause(c *serviceConfig) { c.Settings.RequeuePause = preset.DefaultSettings().RequeuePause }

// crashLimit is above a scenario's kills of the consumer: each is charged to whichever suspect is running.
func crashLimit(c *serviceConfig) { c.Settings.CrashLimit = 5 }

func delayedRetry(c *serviceConfig)         { c.Settings.DelayedRetry = []time.Duration{retryDelay} }
func ordered(c *serviceConfig)              { c.Settings.OrderBy = keyHeader }
func finishOnDisconnect(c *serviceConfig)   { c.Settings.FinishOnDisconnect = true }
func singleActiveConsumer(c *serviceConfig) { c.SingleActiveConsumer = true }
func withInbox(c *serviceConfig)            { c.Inbox = true }
func ackBeforeConfirm(c *serviceConfig)     { c.AckBeforeConfirm = true }
