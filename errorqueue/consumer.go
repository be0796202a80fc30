package errorqueue

import (
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/errorqueue/internal/unreadable"
)

// consumer receives one batch, whose size is its prefetch.
type consumer struct {
	holder   *holder
	tag      string
	prefetch int

	// batch has room for the whole batch, and is closed when the consumer ends.
	batch    chan held
	received atomic.Int64
	overflow overflow
}

func (h *holder) consume(queue, tag string, prefetch int, pause *sync.Mutex) (*consumer, error) {
	if err := h.channel.Qos(prefetch, 0, false); err != nil {
		return nil, h.explain(err)
	}
	since := time.Now()
	deliveries, err := h.channel.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return nil, h.explain(err)
	}
	h.batches++
	c := &consumer{holder: h, tag: tag, prefetch: prefetch, batch: make(chan held, prefetch), overflow: overflow{pause: pause}}
	go c.collect(deliveries, since)
	return c, nil
}

// collect takes each delivery at once, because the client would buffer any number of them.
// Nothing tells a message's size before it is sent, so the bodies of a batch that turns out large go to disk.
func (c *consumer) collect(deliveries <-chan amqp.Delivery, since time.Time) {
	defer close(c.batch)
	var bytes int
	for delivery := range deliveries {
		c.holder.held.Add(1)
		// A removal makes room for a message beyond the batch, which is only held.
		if c.received.Add(1) > int64(c.prefetch) {
			continue
		}
		m := held{Delivery: unreadable.Restore(delivery), holder: c.holder, since: since}
		if bytes += len(m.Body); bytes > 2*batchBytes && c.prefetch > 1 {
			m.spooled = c.overflow.add(m.Body)
			m.Body = nil
		}
		c.batch <- m
	}
}

// cancel ends the consumer. Its messages stay held.
func (c *consumer) cancel() error {
	if err := c.holder.channel.Cancel(c.tag, false); err != nil {
		return c.holder.explain(err)
	}
	c.awaitEnd()
	return nil
}

func (c *consumer) awaitEnd() {
	for range c.batch {
		continue
	}
}
