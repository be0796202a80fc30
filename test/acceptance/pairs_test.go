package acceptance

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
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

// features is all that TestEveryPairOfFeaturesWorksTogether knows of them. A new feature joins with one line.
var features = []feature{
	{"concurrency", func(p *pair) { p.settings.Concurrency = 4 }},
	{"order", func(p *pair) { p.order() }},
	{"held keys", func(p *pair) { p.order(); p.settings.HoldKeys = 10; p.nameHeldQueues() }},
	{"batches", func(p *pair) { p.batch = &middleware.Batch{Size: 8, Wait: 50 * ms} }},
	{"manual", func(p *pair) { p.settings.AcknowledgeMode = preset.AckManual }},
	{"ack first", func(p *pair) { p.settings.AcknowledgeMode = preset.AckNone }},
	{"outputs", func(p *pair) { p.receipts = p.Name("receipts") }},
	{"rate limit", func(p *pair) { p.settings.RateLimit = 500 }},
	{"crash limit", func(p *pair) { p.settings.CrashLimit, _ = 3, p.Name("work.suspects") }},
	{"delayed retry", func(p *pair) { p.settings.DelayedRetry, p.flakes, _ = []time.Duration{10 * ms}, 4, p.waitQueue("10ms") }},
	{"stateful retry", func(p *pair) { p.settings.Retry.Stateless, _ = false, p.waitQueue("1ms") }},
	{"attempt timeout", func(p *pair) { p.settings.Retry.AttemptTimeout = time.Minute }},
	{"quorum", func(p *pair) { p.settings.Topology.QueueType = "quorum" }},
	{"stream", (*pair).useStream},
	{"pause", func(p *pair) { p.midway = append(p.midway, p.pauseAndResume) }},
	{"outage", func(p *pair) { p.midway = append(p.midway, p.outage(middleware.Unavailable(errDown))) }},
	{"outage.after", func(p *pair) { p.settings.Outage.After, p.midway = 1, append(p.midway, p.outage(errDown)) }},
	{"fleet", (*pair).joinFleet},
	{"partitions", func(p *pair) { p.partition(3) }},
	{"inbox", (*pair).useInbox},
	{"outbox", (*pair).useOutbox},
	{"restart", func(p *pair) { p.midway = append(p.midway, p.restart) }},
	{"lost connection", func(p *pair) { p.midway = append(p.midway, p.cut(p.throughProxy())) }},
}

// clashes has what the start's error or the log says of a pair that cannot work.
// A message that is acked first cannot be retried, and one in a stream cannot be moved.
var clashes = map[string]string{
	"ack first and delayed retry": "be empty with retry off or acknowledge-mode none",
	"held keys and stream":        "can have neither hold-keys nor partitions",
	"stream and partitions":       "can have neither hold-keys nor partitions",
	"stream and outage.after":     "outage.after sends its probes to the tail of the queue",
}

type feature struct {
	name  string
	apply func(*pair)
}

// pair is a service with two features on. Among its messages one is bad, and one fails at first.
type pair struct {
	*fixture
	accounts *accounts
	service  *service

	ordered bool
	batch   *middleware.Batch
	// flakes is how often the flaky message fails, and flaked how often it has.
	flakes int32
	flaked atomic.Int32
	// down is the error of every call during an outage.
	down    atomic.Pointer[error]
	refused atomic.Int32
	// midway is what happens, each time with messages on their way.
	midway []func(sendMore func())
	// produce gets messages to the queue. postings is nil without the inbox.
	produce  func(...amqp091.Publishing)
	postings *sql.DB
	// receipts is the queue for what the handler returns, if it returns anything.
	receipts string
}

func TestEveryPairOfFeaturesWorksTogether(t *testing.T) {
	t.Parallel()
	for i, first := range features {
		for _, second := range features[i+1:] {
			name := first.name + " and " + second.name
			t.Run(name, func(t *testing.T) {
				p := &pair{fixture: on(t, spillways), accounts: newAccounts(t), flakes: 1}
				p.settings.Prefetch, p.produce = 20, p.send
				p.probeQuickly()
				first.apply(p)
				second.apply(p)
				if explanation, clash := clashes[name]; clash {
					p.awaitExplanation(explanation)
				} else {
					p.run()
				}
			})
		}
	}
}

func (p *pair) awaitExplanation(text string) {
	rabbit, err := p.driver.open(p.config, p.settings, p.logs)
	if err == nil {
		err = errors.Join(rabbit.Close(), p.initialize())
	}
	if err != nil {
		assert.ErrorContains(p.t, err, text)
		return
	}
	p.send(charge("c0", 0))
	p.startService()
	p.awaitLogged(text)
}

func (p *pair) run() {
	const portion = 20
	all := charges(portion*(1+len(p.midway)), 4)
	unsent := slices.Collect(slices.Chunk(all, portion))
	sendMore := func() {
		p.produce(unsent[0]...)
		unsent = unsent[1:]
	}
	if p.acksFirst() {
		p.flakes = 0 // A message that fails is gone.
	}
	require.NoError(p.t, p.initialize())
	p.produce(order("bad", table{"customer": "mallory"}))
	sendMore()
	p.startService()
	for _, happen := range p.midway {
		p.accounts.await(p.t, len(all)-portion*len(unsent)-portion/2)
		happen(sendMore)
	}

	p.accounts.await(p.t, len(all))
	if p.postings != nil {
		p.awaitPostings(len(all))
	}
	if p.receipts != "" {
		p.awaitReceipts(len(all))
	}
	if p.acksFirst() {
		testbroker.Eventually(p.t, "the bad message is discarded", func() bool { return len(p.logged("Message discarded")) > 0 })
	} else {
		testbroker.Eventually(p.t, "the bad message is parked", func() bool { return p.Depth(p.deadQueue) > 0 })
	}
	p.service.awaitRecovery()
	p.finish(p.service)
	assert.Zero(p.t, p.Depth(p.errorQueue))
	for _, parked := range p.Take(p.deadQueue, p.Depth(p.deadQueue)) {
		assert.Equal(p.t, "bad", string(parked.Body))
	}
	if !p.accounts.repeats {
		for id, times := range p.accounts.handled {
			assert.Equal(p.t, 1, times, id)
		}
	}
}

func (p *pair) acksFirst() bool { return p.settings.AcknowledgeMode == preset.AckNone }

func (p *pair) startService() {
	if p.receipts == "" {
		p.service = p.start(p.handler())
		return
	}
	p.DeclareQueue(p.receipts, nil)
	s, handle := p.prepare(), p.handler()
	publisher, err := s.rabbit.(*preset.Preset).NewPublisher()
	require.NoError(p.t, err)
	s.router.AddHandler("handler", p.topic, s.subscriber, p.receipts, publisher, func(msg *message.Message) ([]*message.Message, error) {
		if err := handle(msg); err != nil {
			return nil, err
		}
		return []*message.Message{message.NewMessage(msg.UUID, msg.Payload)}, nil
	})
	p.service = s.run()
}

func (p *pair) awaitReceipts(total int) {
	issued := map[string]bool{}
	testbroker.Eventually(p.t, "every message has its receipt", func() bool {
		p.Do(func(channel *amqp091.Channel) error {
			for {
				receipt, found, err := channel.Get(p.receipts, true)
				if !found {
					return err
				}
				issued[string(receipt.Body)] = true
			}
		})
		return len(issued) == total
	})
}

func (p *pair) handler() message.NoPublishHandlerFunc {
	work := func(msg *message.Message) error {
		if down := p.down.Load(); down != nil {
			if p.refused.Add(1); p.acksFirst() {
				p.accounts.add(msg.UUID) // It must not come again.
			}
			return *down
		}
		if msg.UUID == "c1/1" && p.flaked.Add(1) <= p.flakes {
			return errDown
		}
		if !p.ordered {
			p.accounts.add(msg.UUID)
		}
		return nil
	}
	if p.ordered {
		work = p.accounts.check(work)
	}
	one := func(ctx context.Context, msg *message.Message) error {
		if strings.HasPrefix(msg.UUID, "bad") {
			return refuse(msg)
		}
		if err := work(msg); err != nil {
			return err
		}
		return p.post(ctx, msg)
	}

	switch {
	case p.batch != nil:
		return p.batch.Handler(func(ctx context.Context, msgs []*message.Message) error {
			failed := middleware.BatchErrors{}
			for _, msg := range msgs {
				failed[msg] = one(ctx, msg)
			}
			return failed
		})
	case p.settings.AcknowledgeMode == preset.AckManual:
		return func(msg *message.Message) error {
			err := one(msg.Context(), msg)
			if err == nil {
				time.AfterFunc(ms, func() { msg.Ack() })
			}
			return err
		}
	}
	return func(msg *message.Message) error { return one(msg.Context(), msg) }
}

func (p *pair) order() {
	p.ordered, p.settings.Queues = true, map[string]preset.QueueSettings{p.queue: {OrderBy: "customer"}}
}

// useStream has a restarted service read from the first message again.
func (p *pair) useStream() {
	p.config.Queue.Arguments, p.config.Consume.Arguments = table{"x-queue-type": "stream"}, table{"x-stream-offset": "first"}
	p.accounts.repeats = true
}

// nameHeldQueues has them deleted afterwards.
func (p *pair) nameHeldQueues() {
	p.Name("work.keys")
	for _, customer := range []string{"c0", "c1", "c2", "c3"} {
		p.followers(customer)
	}
}

func (p *pair) pauseAndResume(sendMore func()) {
	p.service.pauser().Pause("handler")
	sendMore()
	p.await(recoverer.Paused, 1)
	p.service.pauser().Resume("handler")
}

func (p *pair) outage(err error) func(sendMore func()) {
	return func(sendMore func()) {
		// Plain errors begin no outage in a message that has failed before, and so could use up the flaky one's attempts.
		testbroker.Eventually(p.t, "the flaky message has succeeded", func() bool { return p.flaked.Load() > p.flakes })
		before := p.refused.Load()
		p.down.Store(&err)
		sendMore()
		testbroker.Eventually(p.t, "the dependency has been probed", func() bool { return p.refused.Load() >= before+10 })
		p.down.Store(nil)
	}
}

func (p *pair) restart(sendMore func()) {
	sendMore()
	p.service.stop()
	p.startService()
}

func (p *pair) cut(proxy *testbroker.Proxy) func(sendMore func()) {
	p.accounts.repeats = true
	return func(sendMore func()) {
		sendMore()
		proxy.Down()
		proxy.Up()
	}
}
