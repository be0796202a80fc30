package errorqueue

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/wire"
)

const (
	// A batch starts small, and grows while its messages turn out to be small.
	firstBatch  = 8
	batchGrowth = 8
	maxBatch    = 1000
	batchBytes  = 8 << 20

	// idleInterval is how long deliveries may pause before we ask whether the queue has run dry.
	idleInterval = 500 * time.Millisecond
	// returnWait bounds the wait for messages to be back in the queue: some may have expired instead.
	returnWait = 3 * time.Second
	returnPoll = 5 * time.Millisecond
)

// browser takes delivery of the messages that a queue held when it was opened.
//
// Each batch comes through a consumer of its own, whose prefetch is the size of the batch.
// Once that is cancelled its messages stay unacknowledged in the broker, and cost no memory here.
// Closing their channel hands them back in order, which a nack does not.
type browser struct {
	link     *broker.Link
	queue    string
	timeout  time.Duration
	spooling *sync.Mutex

	depth    Depth
	traits   traits
	arrivals *arrivals
	// batchLimit is the most messages in a batch.
	batchLimit int

	holders []*holder
	// idle holds nothing, and outlives the others to see their messages return.
	idle *holder
	// consumer is never absent between batches, so that a second operator finds the queue busy and not half empty.
	// The one before it is kept for the bodies in its overflow.
	consumer, previous *consumer

	subscriptions, delivered int
	ranDry                   bool
	// handedBack and notBack count the messages that close returned, and those of them that it did not see again.
	handedBack, notBack int
}

// countUnread fails if the queue has a consumer for longer than lockWait. A quorum queue may still count that of the operation before.
func (q *Queue) countUnread(ctx context.Context) (Depth, error) {
	for deadline := time.Now().Add(lockWait); ; {
		depth, err := q.count(ctx, q.reading, q.name)
		switch {
		case err != nil || depth.Consumers == 0:
			return depth, err
		case time.Now().After(deadline):
			return depth, busyError(q.name)
		}
		if err := sleep(ctx, lockPoll); err != nil {
			return depth, err
		}
	}
}

func (q *Queue) browse(ctx context.Context) (*browser, error) {
	link, err := q.reading.Link(ctx)
	if err != nil {
		return nil, err
	}
	b := &browser{link: link, queue: q.name, timeout: q.timeout, spooling: q.spooling, batchLimit: maxBatch}
	began := time.Now()
	if b.depth, err = q.countUnread(ctx); err != nil {
		return nil, err
	}
	b.traits = q.learnTraits(ctx, link)
	b.arrivals = newArrivals(orderOf(b.traits), b.depth.Ready, began)
	return b, link.Bounded(func() (err error) {
		b.idle, err = openHolder(link)
		return err
	})
}

func (b *browser) hasMore() bool { return !b.ranDry && b.arrivals.unread() > 0 }

// nextBatch may be called while the browser has more. It ends the life of the batch before.
func (b *browser) nextBatch(ctx context.Context) ([]held, error) {
	// What the broker has taken back is at the head of the queue, and would be read twice.
	if err := b.check(); err != nil {
		return nil, err
	}
	if b.previous != nil {
		b.previous.overflow.close()
	}
	if b.consumer == nil {
		if err := b.replaceConsumer(firstBatch); err != nil {
			return nil, err
		}
	}
	batch, err := b.receive(ctx)
	if err != nil {
		return nil, err
	}
	ready, err := b.recount(ctx)
	if err != nil {
		return nil, err
	}
	b.delivered += len(batch)
	b.arrivals.recount(b.delivered + ready)
	for i := range batch {
		batch[i].standing = b.arrivals.judge(batch[i])
	}
	if b.ranDry = len(batch) < b.consumer.prefetch; !b.hasMore() {
		return batch, nil
	}
	return batch, b.replaceConsumer(sizeAfter(batch))
}

func sizeAfter(batch []held) int {
	var bytes int
	for _, m := range batch {
		bytes += len(m.Body) + m.spooled.size + wire.FrameSize(amqp.Publishing{Headers: m.Headers})
	}
	return max(1, min(batchBytes/(bytes/len(batch)), len(batch)*batchGrowth))
}

// check fails if the broker has taken any messages back.
func (b *browser) check() error {
	for _, h := range b.holders {
		if err := h.check(); err != nil {
			return err
		}
	}
	return nil
}

func (b *browser) replaceConsumer(size int) error {
	return b.link.Bounded(func() error {
		h, err := b.holderWithRoom()
		if err != nil {
			return err
		}
		b.subscriptions++
		next, err := h.consume(b.queue, "spillway-"+strconv.Itoa(b.subscriptions), min(size, b.batchLimit, b.arrivals.unread()), b.spooling)
		if err != nil {
			return err
		}
		if b.previous, b.consumer = b.consumer, next; b.previous == nil {
			return nil
		}
		return b.previous.cancel()
	})
}

// holderWithRoom keeps the holders in the order of their messages.
func (b *browser) holderWithRoom() (h *holder, err error) {
	if b.consumer != nil && b.consumer.holder.batches < batchesPerChannel {
		return b.consumer.holder, nil
	}
	if i := slices.IndexFunc(b.holders, func(h *holder) bool { return h.held.Load() == 0 }); i >= 0 {
		h = b.holders[i]
		h.batches, b.holders = 0, slices.Delete(b.holders, i, i+1)
	} else if h, err = openHolder(b.link); err != nil {
		return nil, err
	}
	b.holders = append(b.holders, h)
	return h, nil
}

// receive returns a full batch, or fewer if messages have expired or been taken since they were counted.
func (b *browser) receive(ctx context.Context) ([]held, error) {
	c := b.consumer
	batch := make([]held, 0, c.prefetch)
	var waited time.Duration
	var dry bool
	for len(batch) < c.prefetch {
		select {
		case m, open := <-c.batch:
			if !open {
				return nil, c.holder.explain(lostHold(errCancelled))
			}
			batch = append(batch, m)
			waited, dry = 0, false
		case <-time.After(idleInterval):
			// The queue is empty as soon as its last messages are on their way, so they get one more interval.
			if dry {
				return batch, nil
			}
			ready, err := b.recount(ctx)
			if err != nil {
				return nil, err
			}
			dry = ready == 0
			if waited += idleInterval; !dry && waited >= b.timeout {
				return nil, fmt.Errorf("%q holds messages, but delivered none within %s", b.queue, b.timeout)
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return batch, nil
}

// recount returns how many messages are ready, and fails if somebody else has begun to read them.
func (b *browser) recount(ctx context.Context) (ready int, err error) {
	// A quorum queue counts a cancelled consumer for as long as that holds messages.
	ours := b.subscriptions
	if b.traits.isClassic() {
		ours = 1
	}
	for deadline := time.Now().Add(b.timeout); time.Now().Before(deadline); {
		state, err := b.state(b.consumer.holder)
		switch {
		case err != nil:
			return 0, err
		case state.Consumers > ours:
			return 0, busyError(b.queue)
		case !isBlank(state):
			// An answer that leaves out our own consumer is not the queue's.
			return state.Messages, nil
		}
		if err := sleep(ctx, recountInterval); err != nil {
			return 0, err
		}
	}
	return 0, fmt.Errorf("%w: %q gave no count within %s", ErrDepthUnknown, b.queue, b.timeout)
}

// state asks for the queue's counts, once the broker has seen all that was sent on h.
func (b *browser) state(h *holder) (state amqp.Queue, err error) {
	err = b.link.Bounded(func() error {
		if state, err = stateOf(h.channel, b.queue); err != nil {
			return h.explain(err)
		}
		return h.check()
	})
	return state, err
}

// close returns nil once removals have reached the queue, and all else is handed back.
func (b *browser) close() (err error) {
	defer func() {
		if err != nil {
			b.link.Cut()
		}
		for _, c := range []*consumer{b.previous, b.consumer} {
			if c != nil {
				c.awaitEnd()
				c.overflow.close()
			}
		}
	}()
	if err := b.flushAcks(); err != nil {
		return err
	}
	for _, h := range b.holders {
		if err := b.handBack(h); err != nil {
			return err
		}
	}
	return b.link.Bounded(b.idle.channel.Close)
}

// A channel keeps acks back while a quorum queue is behind, and forgets them when it closes.
// So each channel gets a round trip, and then a cancel follows their acks through the queue's log.
func (b *browser) flushAcks() error {
	var hasRemoved bool
	for _, h := range b.holders {
		if _, err := b.state(h); err != nil {
			return err
		}
		hasRemoved = hasRemoved || h.hasRemoved
	}
	// A consumer that can take no more stays until its channel closes, so the queue is busy until all is back.
	if b.consumer == nil || !hasRemoved && b.consumer.received.Load() == int64(b.consumer.prefetch) {
		return nil
	}
	return b.link.Bounded(b.consumer.cancel)
}

// handBack closes h and waits for its messages to be ready again. The broker returns them some
// time after the close, so the next channel's could overtake them, and the next look miss them.
func (b *browser) handBack(h *holder) error {
	before, err := b.state(h)
	if err != nil {
		return err
	}
	if err := b.link.Bounded(h.channel.Close); err != nil {
		return err
	}
	count := int(h.held.Load())
	b.handedBack += count
	for deadline := time.Now().Add(returnWait); ; time.Sleep(returnPoll) {
		now, err := b.state(b.idle)
		missing := before.Messages + count - now.Messages
		if err != nil || missing <= 0 {
			return err
		}
		if time.Now().After(deadline) {
			b.notBack += min(missing, count)
			return nil
		}
	}
}
