package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/preset"
)

const (
	manyKeys, heldKeys = 1000, 100
	partitionCount     = 12
	// balanceTime is ample for three replicas to share out the partitions.
	balanceTime = 3 * time.Second
)

func keyComparisons(l load) []comparison {
	const plain, one, fewer = "order-by", "1 replica", "10,000 followers"
	return []comparison{
		{
			title: fmt.Sprintf("Held keys, beside %d others", manyKeys),
			variants: []variant{
				{plain, besideHeldKeys(l, 0, 0, 0)},
				{"hold-keys, none held", besideHeldKeys(l, 2*heldKeys, 0, 0)},
				{"100 held", besideHeldKeys(l, 2*heldKeys, heldKeys, 0)},
				{"100 held, with 1% of the messages", besideHeldKeys(l, 2*heldKeys, heldKeys, 100)},
			},
			columns: []column{rateAgainst(plain), outOfOrder},
		},
		{
			title:     "Followers of one held key, put aside and then released",
			variants:  []variant{{fewer, followers(l, 10_000)}, {"100,000 followers", followers(l, 100_000)}},
			columns:   []column{peakHeap, outOfOrder},
			onRequest: true,
		},
		{
			title:    fmt.Sprintf("Partitions, %d of them, 8 handlers of 10ms in each replica", partitionCount),
			variants: []variant{{one, overReplicas(l, 1)}, {"3 replicas", overReplicas(l, 3)}},
			columns:  []column{rateAgainst(one), outOfOrder},
		},
		{
			title: "Partitions, the reader alone",
			variants: []variant{
				{"classic", readerAlone(l, topology.Classic, manyKeys)},
				{"quorum", readerAlone(l, topology.Quorum, manyKeys)},
				{"classic, one key", readerAlone(l, topology.Classic, 1)},
			},
		},
	}
}

// ledger is one run on an ordered queue of its own.
type ledger struct {
	*broker
	load
	queue    string
	settings preset.Settings
	// ctx ends with the run.
	ctx context.Context

	sent     map[string]int
	stops    []func()
	isMended atomic.Bool

	mu                  sync.Mutex
	next                map[string]int
	handled, outOfOrder int
	first, last         time.Time
}

func withLedger(l load, measure func(*ledger) (sample, error)) func(*broker) (sample, error) {
	return func(b *broker) (sample, error) {
		ctx, cancel := context.WithTimeout(context.Background(), runTimeout)
		defer cancel()
		r := &ledger{
			broker: b, load: l, queue: "ledger." + rand.Text(), settings: preset.DefaultSettings(), ctx: ctx,
			sent: map[string]int{}, next: map[string]int{},
		}
		if _, err := b.deleteQueues(errorQueue); err != nil {
			return sample{}, err
		}
		r.settings.OrderBy, r.settings.Concurrency, r.settings.Retry.MaxAttempts = keyHeader, 16, 1
		s, err := measure(r)
		cancel()
		r.stop()
		s.outOfOrder = float64(r.outOfOrder)

		queues := []string{r.queue, errorQueue, r.queue + topology.KeyLogSuffix, r.queue + topology.ReplicasSuffix}
		for i := range r.settings.Partitions {
			queues = append(queues, topology.PartitionName(r.queue, i, r.settings.Partitions))
		}
		for i := range min(r.settings.HoldKeys, heldKeys) {
			queues = append(queues, topology.HeldName(r.queue, keyhash.Digest(heldKey(i))))
		}
		_, deleteErr := b.deleteQueues(queues...)
		return s, errors.Join(err, deleteErr)
	}
}

func heldKey(i int) string { return fmt.Sprint("held-", i) }

// handle fails on every held key until it is mended.
func (r *ledger) handle(msg *message.Message) error {
	key := msg.Metadata.Get(keyHeader)
	if key[0] == 'h' && !r.isMended.Load() {
		return errFailed
	}
	began := time.Now()
	if r.handlerTime > 0 {
		flow.Sleep(r.handlerTime, r.ctx.Done())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if msg.Metadata.Get(positionHeader) != strconv.Itoa(r.next[key]) {
		r.outOfOrder++
	}
	if r.next[key]++; r.handled == 0 {
		r.first = began
	}
	r.handled, r.last = r.handled+1, time.Now()
	return nil
}

// start returns once one more replica runs.
func (r *ledger) start() error {
	rabbit, err := preset.New(queueConfig(r.url, r.prefetch), r.settings, nil)
	if err != nil {
		return err
	}
	router := message.NewDefaultRouter(nil)
	r.stops = append(r.stops, func() { _ = errors.Join(router.Close(), rabbit.Close()) })
	subscriber, err := rabbit.NewSubscriber()
	if err != nil {
		return err
	}
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("handler", r.queue, subscriber, r.handle)
	failed := make(chan error, 1)
	go func() { failed <- router.Run(context.Background()) }()
	select {
	case <-router.Running():
		return nil
	case err := <-failed:
		return err
	}
}

func (r *ledger) stop() {
	for _, stop := range r.stops {
		stop()
	}
	r.stops = nil
}

// send publishes so many messages, with the keys that keyOf gives them.
func (r *ledger) send(count int, keyOf func(i int) string) (err error) {
	body := make([]byte, r.bodySize)
	var confirm *amqp091.DeferredConfirmation
	for i := 0; i < count && err == nil; i++ {
		key := keyOf(i)
		position := strconv.Itoa(r.sent[key])
		r.sent[key]++
		confirm, err = r.channel.PublishWithDeferredConfirm("", r.queue, false, false, amqp091.Publishing{
			Headers:      amqp091.Table{"_watermill_message_uuid": key + "/" + position, keyHeader: key, positionHeader: position},
			DeliveryMode: amqp091.Persistent, Body: body,
		})
		// Unconfirmed messages would count toward the heap.
		if err == nil && (i%1000 == 999 || i == count-1) && !confirm.Wait() {
			err = errors.New("the work queue could not be filled")
		}
	}
	return err
}

func inTurn(keys int) func(int) string { return func(i int) string { return strconv.Itoa(i % keys) } }

func (r *ledger) await(what string, reached func() bool) error {
	for !reached() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-r.ctx.Done():
			return fmt.Errorf("gave up waiting until %s", what)
		}
	}
	return nil
}

func (r *ledger) depth(queue string) int {
	channel, err := r.connection.Channel()
	if err != nil {
		return 0
	}
	defer channel.Close()
	state, _ := channel.QueueDeclarePassive(queue, true, false, false, false, nil) // A queue that is missing has none.
	return state.Messages
}

// rate waits until so many messages are handled, and counts from the start of the first to the end of the last.
func (r *ledger) rate(count int) (s sample, _ error) {
	err := r.await("all are handled", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		s.rate = float64(count) / r.last.Sub(r.first).Seconds()
		return r.handled >= count
	})
	return s, err
}

// hold leaves so many keys held, each with one follower, and no replica running.
func (r *ledger) hold(keys int) error {
	defer r.stop()
	if err := r.start(); err != nil {
		return err
	}
	if err := r.send(2*keys, func(i int) string { return heldKey(i % keys) }); err != nil {
		return err
	}
	for i := range keys {
		queue := topology.HeldName(r.queue, keyhash.Digest(heldKey(i)))
		if err := r.await("the keys are held", func() bool { return r.depth(queue) == 1 }); err != nil {
			return err
		}
	}
	return nil
}

// besideHeldKeys measures the keys that are not held. One message in every followEvery, if that is not 0, is for a held key.
func besideHeldKeys(l load, limit, held, followEvery int) func(*broker) (sample, error) {
	return withLedger(l, func(r *ledger) (sample, error) {
		r.settings.HoldKeys = limit
		healthy := 0
		if err := r.hold(held); err != nil {
			return sample{}, err
		}
		if err := r.send(l.messages, func(i int) string {
			if followEvery > 0 && i%followEvery == 0 {
				return heldKey(i / followEvery % held)
			}
			healthy++
			return strconv.Itoa(i % manyKeys)
		}); err != nil {
			return sample{}, err
		}
		if err := r.start(); err != nil {
			return sample{}, err
		}
		return r.rate(healthy)
	})
}

// followers watches the heap from before the followers are put aside until they have run. The rate is that of the release.
func followers(l load, count int) func(*broker) (sample, error) {
	return withLedger(l, func(r *ledger) (sample, error) {
		r.settings.HoldKeys = 1
		if err := errors.Join(r.hold(1), r.send(count-1, func(int) string { return heldKey(0) })); err != nil {
			return sample{}, err
		}
		watching, stop := context.WithCancel(r.ctx)
		defer stop()
		peak, queue := watchHeap(watching), topology.HeldName(r.queue, keyhash.Digest(heldKey(0)))
		if err := errors.Join(r.start(), r.await("the followers are put aside", func() bool { return r.depth(queue) == count })); err != nil {
			return sample{}, err
		}
		r.isMended.Store(true)
		parking, err := errorqueue.Open(r.ctx, errorqueue.Config{URL: r.url})
		if err != nil {
			return sample{}, err
		}
		_, err = parking.Replay(r.ctx, errorqueue.Selection{All: true}, errorqueue.ReplayOptions{})
		if err := errors.Join(err, parking.Close()); err != nil {
			return sample{}, err
		}
		s, err := r.rate(count + 1)
		stop()
		s.peakHeap = float64(<-peak)
		return s, err
	})
}

// overReplicas publishes while the replicas run, so the reader's work is part of the time.
func overReplicas(l load, replicas int) func(*broker) (sample, error) {
	l.messages, l.handlerTime = l.messages*replicas/8, 10*time.Millisecond
	return withLedger(l, func(r *ledger) (sample, error) {
		r.settings.Partitions, r.settings.Concurrency = partitionCount, 8
		for range replicas {
			if err := r.start(); err != nil {
				return sample{}, err
			}
		}
		time.Sleep(balanceTime)
		if err := r.send(l.messages, inTurn(manyKeys)); err != nil {
			return sample{}, err
		}
		return r.rate(l.messages)
	})
}

// readerAlone times how a backlog leaves the work queue, while the handlers are stuck.
func readerAlone(l load, queueType string, keys int) func(*broker) (sample, error) {
	if l.handlerTime = runTimeout; keys == 1 {
		l.messages /= 10
	}
	return withLedger(l, func(r *ledger) (sample, error) {
		r.settings.Partitions, r.settings.Topology.QueueType = partitionCount, queueType
		if err := errors.Join(r.hold(0), r.send(l.messages, inTurn(keys)), r.start()); err != nil {
			return sample{}, err
		}
		var from int
		if err := r.await("the reader starts", func() bool { from = r.depth(r.queue); return from > 0 && from < l.messages }); err != nil {
			return sample{}, err
		}
		began := time.Now()
		err := r.await("the work queue is empty", func() bool { return r.depth(r.queue) == 0 })
		return sample{rate: float64(from) / time.Since(began).Seconds()}, err
	})
}
