package stock

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/pipeline"
)

var (
	errCancelled = errors.New("the broker cancelled the consumer")
	errTimedOut  = errors.New("the broker cancelled the consumer, whose acknowledgement had timed out")
)

// channel is what is known of one of the subscriber's AMQP channels, whose deliveries it decodes one at a time.
type channel struct {
	source *source
	// ended is closed when the channel's deliveries have gone back to the queue.
	ended chan struct{}
	// guarded is closed once one of its messages has reached the middleware, which also tells its subscription.
	guarded      chan struct{}
	guard        sync.Once
	subscription atomic.Pointer[subscription]

	latest     atomic.Pointer[arrival]
	probed     bool
	outerNacks outerNacks
	clock      prefetchClock
}

func (s *source) channelOf(acknowledger amqp.Acknowledger) *channel {
	theirs, _ := acknowledger.(*amqp.Channel)
	if known, ok := s.channels.Load(theirs); ok {
		return known.(*channel)
	}
	c := &channel{source: s, ended: make(chan struct{}), guarded: make(chan struct{})}
	if theirs == nil {
		return c
	}
	s.channels.Store(theirs, c)
	closed, cancelled := theirs.NotifyClose(make(chan *amqp.Error, 1)), theirs.NotifyCancel(make(chan string, 1))
	go func() {
		c.watch(theirs, closed, cancelled)
		s.channels.Delete(theirs)
		c.latest.Swap(nil).leaveToCollector()
	}()
	// After a lost connection the subscriber consumes without the topology builder, and an order may have been given meanwhile.
	s.AwaitOrders(s.Open)
	return c
}

// watch returns when the channel is closed. Deliveries can still arrive between a cancel and that.
func (c *channel) watch(theirs *amqp.Channel, closed <-chan *amqp.Error, cancelled <-chan string) {
	var cause error
	if _, ok := <-cancelled; ok {
		cause = errCancelled
		c.source.stream.noteCancel()
	} else if reason := <-closed; reason != nil {
		cause = reason
	}
	timeout, timedOut := broker.ConsumerTimeout(cause)
	timeout = cmp.Or(timeout, broker.EstimateTimeout(c.clock.sinceDelivery()))
	if errors.Is(cause, errCancelled) && c.cancelWasTimeout() {
		cause, timedOut = errTimedOut, true
		// While the channel is open, the broker counts its consumer, and the subscriber goes on with messages that were taken back.
		go theirs.Close()
	}
	if latest := c.latest.Load(); timedOut && latest != nil {
		latest.ChargeTimeout(timeout)
	}
	c.guard.Do(func() {})
	if u := c.subscription.Load(); u != nil {
		if last := u.channels.Add(-1) == 0; cause != nil {
			u.interrupted.Store(true)
			u.noteTrouble(cause)
		} else if last {
			u.active.Store(false)
		}
	}
	close(c.ended)
	for range cancelled { //nolint:revive // It closes with the channel.
	}
}

func (c *channel) cancelWasTimeout() bool {
	q := c.knownQueue()
	return q != nil && q.CancelWasTimeout(func() (amqp.Queue, error) { return c.source.Declarer.Count(c.source.Open, q.Queue) })
}

// queueFor returns the queue of the channel's messages, which the router has under this topic.
func (c *channel) queueFor(topic string) *pipeline.Queue {
	c.guard.Do(func() {
		u := c.source.subscriptionOf(topic)
		u.channels.Add(1)
		u.active.Store(true)
		u.noteConsuming()
		c.subscription.Store(u)
		close(c.guarded)
	})
	if u := c.subscription.Load(); u != nil {
		return u.queue
	}
	return c.source.subscriptionOf(topic).queue
}

// knownQueue is queueFor before the topic is known. It may return nil.
func (c *channel) knownQueue() *pipeline.Queue {
	u := c.subscription.Load()
	if u == nil {
		u = c.source.soleSubscription()
	}
	if u == nil {
		return nil
	}
	return u.queue
}
