package errorqueue

import (
	"context"
	"fmt"
	"strconv"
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

	// RabbitMQ 3 shuffles the messages of a channel with more than 32 consumers,
	// and an ack takes the longer the more messages its channel holds.
	batchesPerChannel = 8

	// lull is how long deliveries may pause before we ask whether the queue has run dry.
	lull = 500 * time.Millisecond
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
	link    *broker.Link
	queue   string
	timeout time.Duration

	depth, unread int
	holders       []*holder
	// idle holds nothing, and outlives the others to see their messages return.
	idle *holder
	// consumer is never absent between batches, so that a second operator finds the queue busy and not half empty.
	consumer *consumer
}

// holder is a channel with unacknowledged messages.
type holder struct {
	channel       *amqp.Channel
	closed        chan *amqp.Error
	batches, held int
}

type consumer struct {
	holder     *holder
	tag        string
	prefetch   int
	deliveries <-chan amqp.Delivery
}

// held is a message that returns to the queue unless it is removed.
type held struct {
	amqp.Delivery
	holder *holder
}

func (q *Queue) browse(ctx context.Context) (*browser, error) {
	state, err := inspect(ctx, q.reading, q.name)
	if err != nil {
		return nil, err
	}
	if state.Consumers > 0 {
		return nil, fmt.Errorf("%w: stop whatever reads %q, or wait for it to finish", ErrBusy, q.name)
	}
	link, err := q.reading.Link(ctx)
	if err != nil {
		return nil, err
	}
	b := &browser{link: link, queue: q.name, timeout: q.timeout, depth: state.Messages, unread: state.Messages}
	return b, link.Bounded(func() (err error) {
		b.idle, err = openHolder(link)
		return err
	})
}

// nextBatch may be called while messages are unread.
func (b *browser) nextBatch(ctx context.Context) ([]held, error) {
	// What a closed channel held is back at the head of the queue, and would be read twice.
	for _, h := range b.holders {
		if h.channel.IsClosed() {
			return nil, h.explain(amqp.ErrClosed)
		}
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
	b.unread -= len(batch)
	if ranDry := len(batch) < b.consumer.prefetch; ranDry || b.unread == 0 {
		b.unread = 0
		return batch, nil
	}
	return batch, b.replaceConsumer(sizeAfter(batch))
}

func sizeAfter(batch []held) int {
	var bytes int
	for _, m := range batch {
		bytes += len(m.Body) + wire.FrameSize(amqp.Publishing{Headers: m.Headers})
	}
	return max(1, min(batchBytes/(bytes/len(batch)), len(batch)*batchGrowth, maxBatch))
}

func (b *browser) replaceConsumer(prefetch int) error {
	return b.link.Bounded(func() error {
		h, err := b.holderWithRoom()
		if err != nil {
			return err
		}
		h.batches++
		next := &consumer{holder: h, tag: "spillway-" + strconv.Itoa(h.batches), prefetch: min(prefetch, b.unread)}
		if err := h.channel.Qos(next.prefetch, 0, false); err != nil {
			return h.explain(err)
		}
		if next.deliveries, err = h.channel.Consume(b.queue, next.tag, false, false, false, false, nil); err != nil {
			return h.explain(err)
		}
		previous := b.consumer
		b.consumer = next
		return previous.cancel()
	})
}

func (b *browser) holderWithRoom() (*holder, error) {
	if b.consumer != nil && b.consumer.holder.batches < batchesPerChannel {
		return b.consumer.holder, nil
	}
	h, err := openHolder(b.link)
	if err == nil {
		b.holders = append(b.holders, h)
	}
	return h, err
}

// receive returns a full batch, or fewer if messages have expired or been taken since they were counted.
func (b *browser) receive(ctx context.Context) ([]held, error) {
	c := b.consumer
	batch := make([]held, 0, c.prefetch)
	var waited time.Duration
	var dry bool
	for len(batch) < c.prefetch {
		select {
		case delivery, open := <-c.deliveries:
			if !open {
				return nil, c.holder.explain(fmt.Errorf("%w: %q was deleted while it was read", ErrNoQueue, b.queue))
			}
			batch = append(batch, held{delivery, c.holder})
			c.holder.held++
			waited, dry = 0, false
		case <-time.After(lull):
			// The queue is empty as soon as its last messages are on their way, so they get one more lull.
			if dry {
				return batch, nil
			}
			ready, err := b.ready(c.holder)
			if err != nil {
				return nil, err
			}
			dry = ready == 0
			if waited += lull; !dry && waited >= b.timeout {
				return nil, fmt.Errorf("%q holds messages, but delivered none within %s", b.queue, b.timeout)
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return batch, nil
}

// ready counts the messages that wait in the queue, once the broker has seen all that was sent on h.
func (b *browser) ready(h *holder) (count int, err error) {
	err = b.link.Bounded(func() error {
		state, err := stateOf(h.channel, b.queue)
		count = state.Messages
		return h.explain(err)
	})
	return count, err
}

// close returns nil once removals have reached the queue, and all else is handed back.
func (b *browser) close() (err error) {
	defer func() {
		if err != nil {
			b.link.Cut()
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
	for _, h := range b.holders {
		if _, err := b.ready(h); err != nil {
			return err
		}
	}
	return b.link.Bounded(b.consumer.cancel)
}

// handBack closes h and waits for its messages to be ready again. The broker returns them some
// time after the close, so the next channel's could overtake them, and the next look miss them.
func (b *browser) handBack(h *holder) error {
	before, err := b.ready(h)
	if err != nil {
		return err
	}
	if err := b.link.Bounded(h.channel.Close); err != nil {
		return err
	}
	for deadline := time.Now().Add(returnWait); time.Now().Before(deadline); time.Sleep(returnPoll) {
		if now, err := b.ready(b.idle); err != nil || now >= before+h.held {
			return err
		}
	}
	return nil
}

func (c *consumer) cancel() error {
	if c == nil {
		return nil
	}
	if err := c.holder.channel.Cancel(c.tag, false); err != nil {
		return c.holder.explain(err)
	}
	// Frees the client's goroutine, if the batch was never received.
	for range c.deliveries {
		c.holder.held++
	}
	return nil
}

func openHolder(link *broker.Link) (*holder, error) {
	channel, err := link.Channel()
	if err != nil {
		return nil, err
	}
	return &holder{channel: channel, closed: channel.NotifyClose(make(chan *amqp.Error, 1))}, nil
}

func (m held) remove() error {
	m.holder.held--
	return m.holder.explain(m.Ack(false))
}

// explain prefers the broker's reason for closing the channel to the symptom.
func (h *holder) explain(symptom error) error {
	if symptom != nil && h.channel.IsClosed() {
		if reason := <-h.closed; reason != nil {
			return fmt.Errorf("lost hold of the queue, which keeps every message that was not removed: %w", reason)
		}
	}
	return symptom
}
