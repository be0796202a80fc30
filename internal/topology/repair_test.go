package topology_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/topology"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

// service keeps the topology of some work queues whole. Each has a binding to the retry exchange.
type service struct {
	*testbroker.Client
	t        testing.TB
	config   topology.Config
	declarer *topology.Declarer
}

func newService(t testing.TB, client *testbroker.Client, url string, queues int, waits ...time.Duration) *service {
	connection := broker.NewConnection(broker.Config{URI: url, Timeout: testbroker.Patience}, t.Name())
	t.Cleanup(connection.Close)
	s := &service{Client: client, t: t, declarer: topology.NewDeclarer(connection, true, watermill.NopLogger{}), config: topology.Config{
		Error:         topology.Destination{Exchange: client.Name("error.direct"), RoutingKey: "error", Queue: client.Name("error.queue")},
		DeadLetter:    topology.Destination{Exchange: client.Name("dlx_exchange"), RoutingKey: "dead", Queue: client.Name("dlx_queue")},
		RetryExchange: client.Name("retry"), DeadLetterArguments: true,
	}}
	for i := range queues {
		name := client.Name(fmt.Sprintf("work-%03d", i))
		plan := topology.NewPlan(s.config, topology.Work{Queue: name, Waits: waits})
		require.NoError(t, s.declarer.Prepare(t.Context(), plan, topology.WorkQueue{
			Durable: true, OnOwnChannel: connection.Do,
			Build: func(channel *amqp.Channel, arguments amqp.Table) error {
				return topology.Form{Durable: true, Arguments: arguments}.Declare(channel, name)
			},
		}))
	}
	return s
}

func (s *service) watch() {
	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		s.declarer.Watch(ctx, backoff.Exponential{Initial: time.Second, Multiplier: 1, Max: time.Second})
	})
	s.t.Cleanup(func() {
		stop()
		watching.Wait()
	})
}

func (s *service) deleteExchange(name string) {
	s.Do(func(channel *amqp.Channel) error { return channel.ExchangeDelete(name, false, false) })
}

// awaitRoute waits until a publish reaches the queue.
func (s *service) awaitRoute(d topology.Destination) {
	s.t.Helper()
	before := s.Depth(d.Queue)
	testbroker.Eventually(s.t, d.Exchange+" leads to "+d.Queue, func() bool {
		_ = s.Try(func(channel *amqp.Channel) error {
			if err := channel.ExchangeDeclarePassive(d.Exchange, "direct", true, false, false, false, nil); err != nil {
				return err
			}
			return channel.Publish(d.Exchange, d.RoutingKey, false, false, amqp.Publishing{})
		})
		return s.Depth(d.Queue) > before
	})
}

func (s *service) wayHome(queue int) topology.Destination {
	name := s.Name(fmt.Sprintf("work-%03d", queue))
	return topology.Destination{Exchange: s.config.RetryExchange, RoutingKey: name, Queue: name}
}

func TestAStallDoesNotPutOffTheNextRepair(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	proxy := testbroker.NewProxy(t, client.URL)
	s := newService(t, client, proxy.URL, 1)
	s.deleteExchange(s.config.RetryExchange)

	proxy.Silence()
	s.watch()
	time.Sleep(4 * time.Second)
	proxy.Up()
	s.awaitRoute(s.wayHome(0))

	deleted := time.Now()
	s.deleteExchange(s.config.DeadLetter.Exchange)
	s.awaitRoute(s.config.DeadLetter)
	assert.Less(t, time.Since(deleted), 15*time.Second, "three intervals between repairs")
	assert.NoError(t, s.declarer.Health())
}

func TestQueuesThatTakeTurnsAreAllRepaired(t *testing.T) {
	t.Parallel()
	const queues = 60
	client := testbroker.Shared(t)
	s := newService(t, client, client.URL, queues)
	last := s.wayHome(queues - 1)
	unbind := func() {
		s.Do(func(channel *amqp.Channel) error {
			return channel.QueueUnbind(last.Queue, last.RoutingKey, last.Exchange, nil)
		})
	}
	unbind()
	s.watch()
	s.awaitRoute(last)

	// The first repair has checked it last, so its turn is not the next.
	unbind()
	s.awaitRoute(last)
}

// BenchmarkRepair has 500 work queues with a wait queue each. It reports how long a deleted exchange
// stays away, and what the idle service costs the broker, in Erlang's unit of work and in processor time.
func BenchmarkRepair(b *testing.B) {
	const idle = time.Minute
	node := testbroker.Private(b)
	s := newService(b, testbroker.Connect(b, node.URL()), node.URL(), 500, time.Minute)
	b.Cleanup(node.Kill) // That is quicker than deleting the queues.
	cost := func(during time.Duration) (reductions, milliseconds float64) {
		for _, sign := range []float64{-1, 1} {
			answer, err := node.Eval("{element(1, statistics(reductions)), element(1, statistics(runtime))}.")
			require.NoError(b, err)
			work, processor, _ := strings.Cut(strings.Trim(answer, "{}"), ", ")
			r, _ := strconv.ParseFloat(work, 64)
			ms, _ := strconv.ParseFloat(processor, 64)
			reductions, milliseconds = reductions+sign*r/during.Seconds(), milliseconds+sign*ms/during.Seconds()
			if sign < 0 {
				time.Sleep(during)
			}
		}
		return reductions, milliseconds
	}
	time.Sleep(idle / 4)
	bareWork, bareTime := cost(idle)

	s.deleteExchange(s.config.RetryExchange)
	s.watch()
	s.awaitRoute(s.wayHome(499))
	time.Sleep(idle / 4)
	work, processor := cost(idle)

	// Of the retry exchange's ways home, this one is repaired last.
	ways, longest := map[string]topology.Destination{"s-dead-letter": s.config.DeadLetter, "s-retry": s.wayHome(499)}, map[string]float64{}
	for b.Loop() {
		for unit, way := range ways {
			deleted := time.Now()
			s.deleteExchange(way.Exchange)
			s.awaitRoute(way)
			longest[unit] = max(longest[unit], time.Since(deleted).Seconds())
			require.NoError(b, s.declarer.Repair(b.Context(), time.Time{}), "the repair under way has ended")
		}
	}
	for unit, seconds := range longest {
		b.ReportMetric(seconds, unit)
	}
	b.ReportMetric(work-bareWork, "reductions/s")
	b.ReportMetric(processor-bareTime, "broker-ms/s")
}
