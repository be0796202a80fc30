package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/preset"
)

const window = 5 * time.Second

func nothing() error { return nil }

// inTurn runs steps up to the first that fails.
func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) sharedLimit() error {
	const limit = 20
	fmt.Printf("A shared limit of %d a second, in windows of %s\n", limit, window)
	s := b.newService("limited", 1)
	s.settings.RateLimit, s.settings.RateLimitScope = limit, preset.ScopeFleet
	return inTurn(
		func() error { return s.start(3) },
		func() error {
			return s.rate("a backlog reaches 3 new replicas", limit, func() error { return s.fill(100 * limit) })
		},
		func() error { return s.rate("2 more join", limit, func() error { return s.start(2) }) },
		func() error { return s.rate("4 leave", limit, func() error { return s.stop(4) }) },
		func() error { return s.stop(1) },
	)
}

func (b *bench) longLog() error {
	fmt.Printf("The start of a replica with %d queues\n", *queues)
	s := b.newService("starting", *queues)
	start := func(name string) func() error {
		return func() error {
			return timed(name, func() error { return s.start(1) }, func() error { return s.stop(1) })
		}
	}
	return inTurn(
		start("with an empty log"),
		func() error {
			return b.publish(transport.DefaultPrefix, string(transport.Log), *entries, func(int) amqp091.Publishing {
				return amqp091.Publishing{Type: "spillway.log.v1", Body: []byte(`{"at":"2026-03-01T12:00:00Z","by":"ana","action":"resume","queue":"orders","count":3}`)}
			})
		},
		func() error {
			// Each is as an operator writes it who has read all before it.
			return b.publish(transport.DefaultPrefix, string(transport.Orders), *entries, func(i int) amqp091.Publishing {
				encoded, _ := transport.Encode(orders.Snapshot{Covers: int64(i - 1), Orders: []orders.Order{{Action: orders.Resume, Queue: "orders", At: time.Now()}}})
				return encoded
			})
		},
		start(fmt.Sprintf("with %d entries, and as many orders", *entries)),
		func() error {
			return timed("log, the newest 50", func() error { _, err := b.operator.Log(b, 50); return err }, nil)
		},
	)
}

func (b *bench) largeFleet() error {
	const limit = 500
	fmt.Printf("%d replicas of %d queues each\n", *replicas, *queues)
	s := b.newService("large", *queues)
	return inTurn(
		func() error { return s.start(*replicas) },
		func() error { return timed("status, with a new connection", s.askAll, nil) },
		func() error {
			return timed("pause, until all have confirmed it",
				func() error { return obeyedByAll(b.operator.Pause(b, s.queue(0), fleet.Options{})) },
				func() error { return obeyedByAll(b.operator.Resume(b, s.queue(0), fleet.Options{})) })
		},
		b.idleTraffic,
		func() error { return obeyedByAll(b.operator.Limit(b, s.queue(0), limit, fleet.Options{})) },
		func() error {
			return s.rate(fmt.Sprintf("a backlog under a limit of %d", limit), limit, func() error { return s.fill(15 * limit) })
		},
		func() error { return s.rate("the next window", limit, nothing) },
		func() error { return s.stop(*replicas) },
	)
}

func (s *service) askAll() error {
	operator, err := fleet.New(fleet.Config{URL: s.node.URL()})
	if err != nil {
		return err
	}
	defer operator.Close()
	status, err := operator.Status(s)
	whole := slices.DeleteFunc(status.Replicas, func(r fleet.Replica) bool { return r.Silent || len(r.Queues) != s.queues })
	if err == nil && len(whole) != *replicas {
		err = fmt.Errorf("%d replicas have answered in full", len(whole))
	}
	return err
}

func obeyedByAll(result fleet.Result, err error) error {
	if err == nil && len(result.Obeyed) != *replicas {
		err = fmt.Errorf("%d replicas have obeyed", len(result.Obeyed))
	}
	return cmp.Or(err, result.LogErr)
}

// idleTraffic goes by the broker's own count of all that is published to it.
func (b *bench) idleTraffic() error {
	received := func() (int, error) {
		count, err := b.node.Eval("lists:sum([maps:get(messages_received_total, C, 0) || C <- maps:values(rabbit_global_counters:overview())]).")
		if err != nil {
			return 0, err
		}
		return strconv.Atoi(count)
	}
	before, err := received()
	if err != nil {
		return err
	}
	time.Sleep(orders.AnnounceEvery)
	after, err := received()
	if err == nil {
		fmt.Printf("  %-50s %8.3f\n", "messages a second from an idle replica", float64(after-before)/orders.AnnounceEvery.Seconds()/float64(*replicas))
	}
	return err
}
