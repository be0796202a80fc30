package broker

import (
	"context"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/flow"
)

// maxLanes is how many channels a Publisher keeps open at most.
const maxLanes = 256

// A refused channel is asked for again, since the broker takes a moment to count those that were closed to make room.
const channelTries = 6

var channelPauses = backoff.Exponential{Initial: 50 * time.Millisecond, Multiplier: 2, Max: time.Second, Jitter: 0.5}

// ChannelLimit is what connections have learnt of a limit on the channels of their user or node. The broker
// tells of such a limit only by closing the connection that passes it, which need not be the one that holds the most.
// So the connections of one service share a ChannelLimit. The zero value is ready to use.
type ChannelLimit struct {
	mu sync.Mutex
	// lanes is how many channels each Publisher may keep, and 0 until the limit is met.
	lanes   int
	lowered chan struct{}
}

var limitValue = regexp.MustCompile(`limit of \(?(\d+)`)

// lower leaves each Publisher a quarter of the broker's limit, and half as much at each later refusal.
func (l *ChannelLimit) lower(refusal error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lanes == 0 {
		l.lanes = maxLanes
		if match := limitValue.FindStringSubmatch(refusal.Error()); match != nil {
			limit, _ := strconv.Atoi(match[1])
			l.lanes = min(maxLanes, limit/2)
		}
	}
	l.lanes = max(1, l.lanes/2)
	if l.lowered != nil {
		close(l.lowered)
		l.lowered = nil
	}
}

// share returns how many channels a Publisher may keep, and whether the broker's limit has been met.
func (l *ChannelLimit) share() (lanes int, met bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lanes == 0 {
		return maxLanes, false
	}
	return l.lanes, true
}

// whenLowered returns a signal of the next refusal.
func (l *ChannelLimit) whenLowered() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lowered == nil {
		l.lowered = make(chan struct{})
	}
	return l.lowered
}

// Channel opens a channel. If the broker's limit refuses it, the link is lost, and publishers give up channels to make room.
func (l *Link) Channel() (*amqp.Channel, error) {
	channel, err := l.Connection.Channel()
	if isChannelLimit(err) {
		l.overLimit.Store(true)
		l.channelLimit.lower(err)
	}
	return channel, err
}

// Do runs work once, on a channel that is closed afterwards, as [Link.BoundedBy] does.
func (c *Connection) Do(ctx context.Context, work func(*amqp.Channel) error) error {
	return c.onChannel(ctx, work, false)
}

// Ask is Do for a question or a declaration, which leaves nothing on its channel and may be repeated.
// It is repeated after the channel limit has closed the connection, and after a refusal that new credentials may lift.
// The channel is kept for the next call, because opening one costs the broker more than most questions do.
func (c *Connection) Ask(ctx context.Context, work func(*amqp.Channel) error) error {
	return c.onChannel(ctx, work, true)
}

// Count returns how many messages are ready in a queue, and how many consumers it has.
// The broker answers with zeros for a quorum queue whose leader is slow.
func (c *Connection) Count(ctx context.Context, queue string) (amqp.Queue, error) {
	var found atomic.Pointer[amqp.Queue]
	if err := c.Ask(ctx, func(channel *amqp.Channel) error {
		counts, err := channel.QueueDeclarePassive(queue, false, false, false, false, nil)
		found.Store(&counts)
		return err
	}); err != nil {
		return amqp.Queue{}, err
	}
	return *found.Load(), nil
}

func (c *Connection) onChannel(ctx context.Context, work func(*amqp.Channel) error, isQuestion bool) error {
	var begun atomic.Bool
	for try := 1; ; try++ {
		link, err := c.tryOnChannel(ctx, func(channel *amqp.Channel) error {
			begun.Store(true)
			return work(channel)
		}, isQuestion)
		if err == nil || link == nil {
			return err
		}
		mayRepeat := try < channelTries && (isQuestion || !begun.Load())
		switch {
		case link.overLimit.Load() && mayRepeat && flow.Sleep(channelPauses.After(try), ctx.Done()):
		case HasCode(err, amqp.AccessRefused) && c.renewAfter(ctx, link, err) && mayRepeat:
		default:
			return link.blameExpiry(err)
		}
	}
}

func (c *Connection) tryOnChannel(ctx context.Context, work func(*amqp.Channel) error, keep bool) (*Link, error) {
	if _, scarce := c.config.Channels.share(); scarce {
		select {
		case c.channelTurn <- struct{}{}:
			defer func() { <-c.channelTurn }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	link, err := c.Link(ctx)
	if err != nil {
		return nil, err
	}
	return link, link.BoundedBy(ctx, func() error {
		channel, err := link.takeChannel()
		if err != nil {
			return err
		}
		defer func() {
			if !keep || channel.IsClosed() || !link.spare.CompareAndSwap(nil, channel) {
				_ = channel.Close()
			}
		}()
		if err := ctx.Err(); err != nil {
			return err
		}
		return work(channel)
	})
}

func (l *Link) takeChannel() (*amqp.Channel, error) {
	if spare := l.spare.Swap(nil); spare != nil && !spare.IsClosed() {
		return spare, nil
	}
	return l.Channel()
}
