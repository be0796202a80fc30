package mover

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
)

// maxRound is how many copies a Line has in flight at most.
const maxRound = 512

// errOvertaken marks the failure of a copy that its queue refused while it took a later one, as a queue at its length limit can.
var errOvertaken = errors.New("a later message has overtaken it")

// Line forwards messages in order, many at a time. It is safe for concurrent use.
//
// A broker.Publisher would carry on with a new channel after a failure, and so leave a gap. A Line has one channel
// while anything is in flight, and its first failure fails every later copy too. To go on, send those again on a new Line.
type Line struct {
	connection *broker.Connection
	declarer   *topology.Declarer
	running    sync.WaitGroup

	mu      sync.Mutex
	waiting []lineCopy
	sending bool

	// The rest belongs to the goroutine that sends.
	link    *broker.Link
	channel *amqp.Channel
	returns chan amqp.Return
	closed  chan *amqp.Error
	failure error
}

type lineCopy struct {
	to   topology.Endpoint
	msg  amqp.Publishing
	done func(error)
}

// NewLine returns a Line, which opens its channel when it first needs one.
func (m *Mover) NewLine() *Line { return &Line{connection: m.connection, declarer: m.declarer} }

// Forward sends a [wire.Forward] copy to a queue that the caller has declared. It does not wait.
// done gets nil once the copy is in that queue. The calls of done come one at a time and in order, and may call Forward.
func (l *Line) Forward(d *amqp.Delivery, to topology.Endpoint, done func(error)) {
	l.add(lineCopy{to, wire.Forward(d, l.connection.FrameSize()), done})
}

// Mark is Forward for a [wire.Marker].
func (l *Line) Mark(token string, to topology.Endpoint, done func(error)) {
	l.add(lineCopy{to, wire.Marker(token), done})
}

// Close waits until every copy is done, which the broker timeout bounds. Call it after the last Forward, and not from done.
func (l *Line) Close() {
	l.running.Wait()
	l.closeChannel()
}

func (l *Line) add(c lineCopy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, c)
	if !l.sending {
		l.sending = true
		l.running.Go(l.sendAll)
	}
}

func (l *Line) sendAll() {
	reached := map[broker.Target]bool{}
	for round := l.nextRound(reached); len(round) > 0; round = l.nextRound(reached) {
		arrived := 0
		if l.failure == nil {
			if arrived, l.failure = l.send(round); l.failure != nil {
				l.failure = fmt.Errorf("cannot publish to %s: %w", round[arrived].to.Target, l.failure)
			}
			l.connection.RenewIfRefused(context.Background(), l.link, l.failure)
			if errors.Is(l.failure, broker.ErrUnroutable) {
				_ = l.declarer.BindSpare(context.Background(), round[arrived].to) // That is for the next Line. The copy has failed anyway.
			}
		}
		for _, c := range round[:arrived] {
			reached[c.to.Target] = true
			c.done(nil)
		}
		for _, c := range round[arrived:] {
			c.done(l.failure)
		}
	}
}

// nextRound takes the copies to send together. The first to a queue goes without a second,
// which might arrive although the queue was still missing or full for the first.
func (l *Line) nextRound(reached map[broker.Target]bool) []lineCopy {
	l.mu.Lock()
	defer l.mu.Unlock()
	size, tried := 0, map[broker.Target]bool{}
	for ; size < min(len(l.waiting), maxRound) && !tried[l.waiting[size].to.Target]; size++ {
		to := l.waiting[size].to.Target
		tried[to] = !reached[to]
	}
	round := l.waiting[:size:size]
	if l.waiting = l.waiting[size:]; size == 0 {
		l.waiting, l.sending = nil, false
	}
	return round
}

// send returns how many of the copies, from the first on, are in their queues, and why the next is not.
func (l *Line) send(round []lineCopy) (arrived int, _ error) {
	if err := l.openChannel(); err != nil {
		return 0, err
	}
	confirms := make([]*amqp.DeferredConfirmation, 0, len(round))
	var writeErr error
	for _, c := range round {
		if writeErr = l.link.Bounded(func() error {
			confirm, err := l.channel.PublishWithDeferredConfirm(c.to.Exchange, c.to.RoutingKey, true, false, c.msg)
			if err == nil {
				confirms = append(confirms, confirm)
			}
			return err
		}); writeErr != nil {
			break
		}
	}

	answered := l.awaitAnswers(confirms)
	// The broker returns a message before it confirms it.
	unroutable := map[broker.Target]bool{}
	for range len(l.returns) {
		back := <-l.returns
		unroutable[broker.Target{Exchange: back.Exchange, RoutingKey: back.RoutingKey}] = true
	}
	for i, confirm := range confirms {
		switch {
		case unroutable[round[i].to.Target]:
			return i, broker.ErrUnroutable
		case confirm.Acked():
		case i >= answered:
			return i, errors.Join(broker.ErrTimeout, l.connection.Health())
		case l.channel.IsClosed():
			return i, l.closeReason()
		default:
			return i, refusal(round[i:], confirms[i:])
		}
	}
	return len(confirms), writeErr
}

// awaitAnswers returns how many confirms came, from the first on, before the broker fell silent.
func (l *Line) awaitAnswers(confirms []*amqp.DeferredConfirmation) int {
	silence := time.NewTimer(l.connection.Timeout())
	defer silence.Stop()
	for i, confirm := range confirms {
		select {
		case <-confirm.Done():
			silence.Reset(l.connection.Timeout())
		case <-silence.C:
			return i
		}
	}
	return len(confirms)
}

// refusal is the error of the first of these copies, which the broker has nacked.
func refusal(copies []lineCopy, confirms []*amqp.DeferredConfirmation) error {
	for i, confirm := range confirms {
		if copies[i].to.Target == copies[0].to.Target && confirm.Acked() {
			return fmt.Errorf("%w, and %w", broker.ErrNacked, errOvertaken)
		}
	}
	return broker.ErrNacked
}

func (l *Line) closeReason() error {
	if reason := <-l.closed; reason != nil {
		return reason
	}
	return amqp.ErrClosed
}

// openChannel is called while nothing is in flight, so a channel that has died meanwhile leaves no gap.
func (l *Line) openChannel() (err error) {
	if l.channel != nil && !l.channel.IsClosed() {
		return nil
	}
	l.channel = nil // Close must not find a channel without its link.
	if l.link, err = l.connection.Link(context.Background()); err != nil {
		return err
	}
	return l.link.Bounded(func() (err error) {
		if l.channel, err = l.link.Channel(); err != nil {
			return err
		}
		l.returns = l.channel.NotifyReturn(make(chan amqp.Return, maxRound))
		l.closed = l.channel.NotifyClose(make(chan *amqp.Error, 1))
		return l.channel.Confirm(false)
	})
}

func (l *Line) closeChannel() {
	if l.channel != nil {
		// A broker in a memory alarm does not answer.
		go l.link.Bounded(l.channel.Close) //nolint:errcheck // The channel is of no more use.
		l.channel = nil
	}
}
