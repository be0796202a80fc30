package acceptance

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// charge is the nth message of a customer.
func charge(customer string, n int) amqp091.Publishing {
	return order(fmt.Sprint(customer, "/", n), table{"customer": customer, "n": strconv.Itoa(n)})
}

// charges deals messages to customers at random, with a fixed seed.
func charges(total, customers int) (all []amqp091.Publishing) {
	random, counts := rand.New(rand.NewPCG(3, 4)), map[string]int{}
	for range total {
		customer := fmt.Sprint("c", random.IntN(customers))
		all = append(all, charge(customer, counts[customer]))
		counts[customer]++
	}
	return all
}

// accounts checks that a customer's messages run one at a time, and that none runs before all earlier ones have succeeded.
type accounts struct {
	t *testing.T
	ledger
	// repeats allows a message that has succeeded to come again, as after a lost connection.
	repeats bool

	mu      sync.Mutex
	next    map[string]int
	running map[string]bool
}

func newAccounts(t *testing.T) *accounts {
	return &accounts{t: t, next: map[string]int{}, running: map[string]bool{}}
}

func (a *accounts) check(work message.NoPublishHandlerFunc) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		customer := msg.Metadata.Get("customer")
		n, _ := strconv.Atoi(msg.Metadata.Get("n"))
		a.mu.Lock()
		if !a.repeats || n >= a.next[customer] {
			assert.Equal(a.t, a.next[customer], n, "the order of %s", customer)
		}
		assert.False(a.t, a.running[customer] && !a.repeats, "%s runs twice at once", customer)
		a.running[customer] = true
		a.mu.Unlock()

		err := work(msg)
		a.mu.Lock()
		defer a.mu.Unlock()
		a.running[customer] = false
		if err == nil {
			a.next[customer] = max(a.next[customer], n+1)
			a.add(msg.UUID)
		}
		return err
	}
}

func (f *fixture) orderByCustomer(concurrency, prefetch int) {
	f.settings.OrderBy, f.settings.Concurrency, f.settings.Prefetch = "customer", concurrency, prefetch
}

func TestKeysStayInOrderThroughRetriesRequeuesAPauseAndRestarts(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		const total = 1000
		f.orderByCustomer(16, 250)
		f.probeQuickly()
		f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 2, []time.Duration{10 * ms}
		var outerFailures sync.Map
		f.outside = append(f.outside, func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				if _, again := outerFailures.LoadOrStore(msg.UUID, nil); !again && msg.Metadata.Get("n") == "4" {
					return nil, errDown
				}
				return h(msg)
			}
		})
		require.NoError(t, f.initialize())
		f.send(charges(total, 100)...)

		books, bank := newAccounts(t), unavailable()
		bank.up.Store(true)
		handler := books.check(func(msg *message.Message) error {
			<-time.After(5 * ms)
			switch n, calls := msg.Metadata.Get("n"), len(f.callsOf(msg.UUID)); {
			case n == "1" && calls <= 3: // It takes a second round.
				return errDown
			case n == "2" && calls == 1:
				return middleware.Requeue(errDown)
			}
			return bank.call(msg)
		})
		for round := range 3 {
			s := f.start(handler)
			books.await(t, 150*(round+1))
			restart(s, round)
		}
		bank.up.Store(false)
		s := f.start(handler)
		bank.awaitRefusals(t, 30)
		bank.up.Store(true)
		books.await(t, total)
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}

func TestAMessageInABackoffHoldsBackOnlyItsOwnKey(t *testing.T) {
	f := on(t, spillways)
	f.orderByCustomer(1, 20)
	f.settings.Retry.InitialInterval, f.settings.Retry.MaxInterval = time.Hour, time.Hour
	f.start(func(msg *message.Message) error {
		if msg.UUID == "ann/0" || msg.UUID == "no key" {
			return errDown
		}
		return nil
	})
	f.send(charge("ann", 0), order("no key"), charge("ann", 1), charge("bob", 0), order("no key either"), charge("bob", 1))
	f.await(recoverer.Handled, 3)
	assert.Empty(t, f.callsOf("ann/1"))
}

func TestAKeyGoesOnWhenItsMessageIsParked(t *testing.T) {
	f := on(t, spillways)
	f.settings.Concurrency, f.settings.Prefetch = 4, 20
	f.options = append(f.options, preset.WithOrderBy(func(msg *message.Message) string {
		if msg.UUID == "odd" {
			panic("no customer")
		}
		return msg.Metadata.Get("customer")
	}, f.queue))
	f.start(func(msg *message.Message) error {
		if msg.UUID == "ann/0" {
			return errDown
		}
		assert.Equal(t, 1, f.Depth(f.errorQueue))
		return nil
	})
	f.send(charge("ann", 0), order("odd"), charge("ann", 1))
	assert.Equal(t, "ann/1", f.await(recoverer.Handled, 1)[0].Message.UUID)
	assert.Contains(t, f.Take(f.deadQueue, 1)[0].Headers["x-exception"], "no customer")
}

func TestAHotKeyIsBoundedByThePrefetch(t *testing.T) {
	f := on(t, spillways)
	f.orderByCustomer(4, 10)
	release, books := make(chan struct{}), newAccounts(t)
	f.start(books.check(func(*message.Message) error { <-release; return nil }))
	f.send(charges(100, 1)...)
	f.AwaitDepth(f.queue, 90)
	close(release)
	books.await(t, 100)
}

//ci:every-broker
func TestAStandbyTakesOverInOrder(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		const total = 600
		f.config.Queue.Arguments["x-single-active-consumer"] = true
		f.orderByCustomer(8, 50)
		books := newAccounts(t)
		books.repeats = true
		var byInstance [3]atomic.Int32
		proxy, thirdStandsBy := testbroker.NewProxy(t, f.URL), make(chan struct{})
		start := func(instance int) *service {
			return f.start(books.check(func(msg *message.Message) error {
				if calls := byInstance[instance].Add(1); instance == 1 {
					testbroker.Receive(t, thirdStandsBy)
					if calls == 50 {
						proxy.Down() // To the broker, this is a crash.
					}
				}
				select {
				case <-time.After(10 * ms):
				case <-msg.Context().Done():
				}
				return msg.Context().Err()
			}))
		}
		first := start(0)
		f.config.Connection.AmqpURI = proxy.URL
		start(1)
		f.send(charges(total, 20)...)

		books.await(t, 100)
		assert.Zero(t, byInstance[1].Load())
		first.stop()
		f.config.Connection.AmqpURI = f.URL
		start(2)
		close(thirdStandsBy)
		testbroker.Eventually(t, "the standby has taken over", func() bool { return byInstance[1].Load() >= 50 })
		books.await(t, total)
		assert.Positive(t, byInstance[2].Load())
	})
}

func TestRestartsDoNotSendAnOrderedQueuesMessagesToTheTail(t *testing.T) {
	f := on(t, spillways)
	f.config.Queue.Arguments = table{"x-queue-type": "quorum"}
	f.orderByCustomer(2, 4)
	f.settings.Outage = preset.Outage{ProbeInterval: time.Hour, MaxProbeInterval: time.Hour}
	require.NoError(t, f.initialize())
	f.send(charges(20, 2)...)
	books, bank := newAccounts(t), unavailable()
	for round := range 22 {
		s := f.start(books.check(bank.call))
		f.await(recoverer.Paused, 1)
		restart(s, round)
		f.assertDepths(20, 0, 0)
	}
	f.start(books.check(succeed))
	books.await(t, 20)
}

func TestEachQueueCanHaveItsOwnConcurrencyPrefetchAndOrder(t *testing.T) {
	f := on(t, spillways)
	wide := f.Name("wide")
	f.settings.Queues = map[string]preset.QueueSettings{wide: {Concurrency: 3, Prefetch: 7, OrderBy: "customer"}}
	entered, release := make(chan string, 100), make(chan struct{})
	defer close(release)
	hold := func(msg *message.Message) error { entered <- msg.UUID; <-release; return nil }
	s := f.prepare()
	s.router.AddConsumerHandler("narrow", f.queue, s.subscriber, hold)
	s.router.AddConsumerHandler("wide", wide, s.subscriber, hold)
	s.run()
	f.send(numbered(10)...)
	f.Publish("", wide, charge("ann", 0), charge("ann", 1), charge("ann", 2), charge("bob", 0), charge("bob", 1), charge("cy", 0), charge("cy", 1), charge("di", 0))

	var running []string
	for range 4 {
		running = append(running, testbroker.Receive(t, entered))
	}
	assert.ElementsMatch(t, []string{"0", "ann/0", "bob/0", "cy/0"}, running)
	f.AwaitDepth(f.queue, 9)
	f.AwaitDepth(wide, 1)
}

func TestWhatWouldReorderAKeyIsRefusedAtTheStart(t *testing.T) {
	f := on(t, spillways)
	for want, change := range map[string]func(*preset.Settings){
		"crash-limit":   func(s *preset.Settings) { s.CrashLimit = 2 },
		"delayed-retry": func(s *preset.Settings) { s.DelayedRetry = []time.Duration{time.Hour} },
	} {
		settings := f.settings
		settings.OrderBy = "customer"
		change(&settings)
		_, err := preset.New(f.config, settings, nil)
		assert.ErrorContains(t, err, "with order-by, "+want)
	}
}

func TestAPolicyThatDoesNotSuitItsOrderedQueueIsLogged(t *testing.T) {
	f := on(t, spillways)
	f.settings.Queues = map[string]preset.QueueSettings{f.queue: {OrderBy: "customer"}}
	unfit := f.settings.Policy
	unfit.Retry.MaxRetryAfter, unfit.DelayedRetry = ms, []time.Duration{time.Hour}
	f.options = append(f.options, preset.ForHandler("handler", unfit))
	f.start(fail)
	f.send(charges(5, 1)...)
	f.Take(f.errorQueue, 5)
	assert.Len(t, f.logged("delayed-retry"), 1)
}

func TestWatermillsSubscriberSaysThatItCannotOrder(t *testing.T) {
	f := on(t, watermills)
	f.settings.OrderBy, f.settings.Queues = "customer", map[string]preset.QueueSettings{f.queue: {Concurrency: 2}}
	f.start(succeed)
	assert.Len(t, f.logged("needed for order-by, queues"), 1)
}

func TestAManualHandlerOfAnOrderedQueueGetsAllItsAttempts(t *testing.T) {
	f := on(t, spillways)
	f.orderByCustomer(2, 10)
	f.settings.AcknowledgeMode, f.settings.DelayedRetry = preset.AckManual, []time.Duration{ms}
	f.settings.Retry.AttemptTimeout = 500 * ms
	f.start(func(msg *message.Message) error {
		switch {
		case msg.UUID == "silent":
		case len(f.callsOf(msg.UUID)) == 1:
			time.AfterFunc(50*ms, func() { msg.Nack() })
		default:
			return errDown
		}
		return nil
	})
	f.send(order("silent"), order("nacked once"))
	attempts := map[string]int{}
	for _, event := range f.await(recoverer.Republished, 2) {
		attempts[event.Message.UUID] = event.Attempts
	}
	assert.Equal(t, map[string]int{"silent": 2, "nacked once": 6}, attempts, "a missing verdict ends only its round")
}
