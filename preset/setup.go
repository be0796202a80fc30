package preset

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/topology"
)

// setup is the settings and the options, checked and in the terms of the packages beneath. It needs no broker.
type setup struct {
	settings  Settings
	hooks     hooks
	policy    pipeline.Policy
	byHandler map[string]pipeline.Policy
}

func newSetup(settings Settings, options []Option) (setup, error) {
	if err := settings.problems().err(); err != nil {
		return setup{}, fmt.Errorf("invalid settings: %w", err)
	}
	s := setup{settings: settings, hooks: hooks{}.with(options), byHandler: map[string]pipeline.Policy{}}
	s.policy = settings.with(s.hooks)
	for _, handler := range s.hooks.handlers {
		own := s.hooks.forHandler(handler.options)
		_, taken := s.byHandler[handler.name]
		err := handler.policy.problems().err()
		switch {
		case taken:
			err = errors.New("it is given twice")
		case len(own.handlers) > 0:
			err = errors.New("it contains another ForHandler")
		case len(own.orderBy) > 0 || own.credentials != nil || len(own.publishObservers) > 0:
			err = errors.New("WithOrderBy, WithCredentials and WithPublishObserver are not for one handler")
		case own.tracePublish != nil:
			err = errors.New("tracing is not for one handler")
		}
		if err != nil {
			return setup{}, fmt.Errorf("invalid ForHandler(%q): %w", handler.name, err)
		}
		s.byHandler[handler.name] = handler.policy.with(own)
	}
	if err := s.checkHoldKeys(); err != nil {
		return setup{}, fmt.Errorf("invalid settings: %w", err)
	}
	if err := s.checkOrder(); err != nil {
		return setup{}, fmt.Errorf("invalid settings: with order-by, %w", err)
	}
	return s, nil
}

func (s setup) policies() []pipeline.Policy {
	return append(slices.Collect(maps.Values(s.byHandler)), s.policy)
}

// ordered reports whether every queue is ordered by key, and whether any is.
func (s setup) ordered() (all, some bool) {
	all = s.settings.OrderBy != "" || s.hooks.orderBy[allQueues] != nil
	return all, all || len(s.hooks.orderBy) > 0 ||
		slices.ContainsFunc(slices.Collect(maps.Values(s.settings.Queues)), func(q QueueSettings) bool { return q.OrderBy != "" })
}

// checkOrder refuses what would reorder a key. Which handler reads which queue
// is not known yet, so for single ordered queues one fit policy is enough; the pipeline logs any other.
func (s setup) checkOrder() error {
	all, some := s.ordered()
	holds := s.settings.HoldKeys > 0 ||
		slices.ContainsFunc(slices.Collect(maps.Values(s.settings.Queues)), func(q QueueSettings) bool { return q.HoldKeys > 0 })
	if !some || holds {
		return nil
	}
	if all && s.settings.CrashLimit > 0 {
		return errors.New("crash-limit needs hold-keys, or a key would go on without the message that is parked")
	}
	var problem error
	for _, policy := range s.policies() {
		err := policy.CheckInPlace()
		if err == nil && !all {
			return nil
		}
		problem = cmp.Or(problem, err)
	}
	return problem
}

// orderOf returns the function that finds the key of a message in this queue, or nil.
func (s setup) orderOf(queue string) func(*message.Message) string {
	byMetadata := func(name string) func(*message.Message) string {
		return func(msg *message.Message) string { return msg.Metadata.Get(name) }
	}
	switch {
	case s.hooks.orderBy[queue] != nil:
		return s.hooks.orderBy[queue]
	case s.settings.Queues[queue].OrderBy != "":
		return byMetadata(s.settings.Queues[queue].OrderBy)
	case s.hooks.orderBy[allQueues] != nil:
		return s.hooks.orderBy[allQueues]
	case s.settings.OrderBy != "":
		return byMetadata(s.settings.OrderBy)
	}
	return nil
}

func (s setup) pipelineConfig(logger watermill.LoggerAdapter, foreignQueue func(topic string) *pipeline.Queue) pipeline.Config {
	concurrency := s.settings.Concurrency
	for _, q := range s.settings.Queues {
		concurrency = max(concurrency, q.Concurrency)
	}
	return pipeline.Config{
		Policy: s.policy, ByHandler: s.byHandler, Concurrency: concurrency, StackTraces: s.settings.StackTraces,
		ForeignQueue: foreignQueue, Logger: logger,
	}
}

// allWaits returns the waits that any handler spends in the broker, ascending.
func (s setup) allWaits() (waits []time.Duration) {
	for _, policy := range s.policies() {
		waits = append(waits, policy.BrokerWaits()...)
	}
	slices.Sort(waits)
	return waits
}

func (s setup) topologyConfig() topology.Config {
	t := s.settings.Topology
	return topology.Config{
		Error: topology.Destination(t.Error), DeadLetter: topology.Destination(t.DeadLetter),
		QueueType: t.QueueType, RetryExchange: t.RetryExchange,
		DeadLetterArguments: t.DeadLetterArguments, KeepRoutingKey: t.KeepRoutingKey, Priorities: t.Priorities,
	}
}

// stockWork describes a queue that Watermill's subscriber consumes.
func (s setup) stockWork(queue string, arguments amqp091.Table) topology.Work {
	return topology.Work{Queue: queue, Arguments: arguments, Waits: s.policy.BrokerWaits()}
}

// ownWork describes a queue that a Subscriber consumes.
func (s setup) ownWork(queue string, arguments amqp091.Table) topology.Work {
	work := s.stockWork(queue, arguments)
	work.Ordered, work.BrokerReject = s.orderOf(queue) != nil, s.settings.BrokerReject
	work.CrashLimit = s.settings.CrashLimit > 0 && !work.Ordered
	work.HoldKeys, work.Partitions = s.holdKeysOf(queue), s.partitionsOf(queue)
	return work
}
