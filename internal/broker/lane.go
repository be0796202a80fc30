package broker

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// MaxInFlight is how many messages may await their confirms from one exchange.
const MaxInFlight = 1024

// lane is a channel in confirm mode.
//
// An unroutable message is returned and then confirmed like any other. The returns buffer has
// room for every message in flight, so a return is always in it by the time its confirm is seen.
type lane struct {
	link        *Link
	channel     *amqp.Channel
	closeReason func() error
	room        chan struct{}
	returns     chan amqp.Return

	mu      sync.Mutex
	flights map[*flight]struct{}
}

// flight is a message between its publish and its confirm.
type flight struct {
	lane       *lane
	routingKey string
	msg        amqp.Publishing
	deadline   *time.Timer
	confirm    atomic.Pointer[amqp.DeferredConfirmation]
	timedOut   atomic.Bool
	returned   bool // guarded by lane.mu
}

func openLane(link *Link) (*lane, error) {
	l := &lane{link: link, room: make(chan struct{}, MaxInFlight), flights: map[*flight]struct{}{}}
	err := link.Bounded(func() (err error) {
		if l.channel, err = link.Channel(); err != nil {
			return err
		}
		return l.channel.Confirm(false)
	})
	if err != nil {
		return nil, err
	}
	l.returns = l.channel.NotifyReturn(make(chan amqp.Return, MaxInFlight))
	closed := l.channel.NotifyClose(make(chan *amqp.Error, 1))
	l.closeReason = sync.OnceValue(func() error {
		if reason := <-closed; reason != nil {
			return reason
		}
		return amqp.ErrClosed
	})
	return l, nil
}

func (l *lane) send(ctx context.Context, to Target, msg amqp.Publishing) (*flight, error) {
	select {
	case l.room <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	f := &flight{lane: l, routingKey: to.RoutingKey, msg: msg}
	l.mu.Lock()
	l.flights[f] = struct{}{}
	l.mu.Unlock()

	f.deadline = time.AfterFunc(l.link.timeout, f.expire)
	confirm, err := l.channel.PublishWithDeferredConfirm(to.Exchange, to.RoutingKey, true, false, msg)
	if err != nil {
		f.land()
		return nil, f.explain(err)
	}
	f.confirm.Store(confirm)
	return f, nil
}

func (f *flight) confirmed() error {
	acked := f.confirm.Load().Wait()
	returned := f.land()
	switch {
	case !acked:
		return f.explain(ErrRefused)
	case returned:
		return ErrUnroutable
	}
	return nil
}

func (f *flight) expire() {
	if confirm := f.confirm.Load(); confirm != nil {
		select {
		case <-confirm.Done():
			return
		default:
		}
	}
	f.timedOut.Store(true)
	f.lane.link.Cut()
}

// explain prefers the cause to the symptom: the client reports a closed channel as a nack.
func (f *flight) explain(symptom error) error {
	switch {
	case f.timedOut.Load():
		return f.lane.link.timeoutError()
	case f.lane.channel.IsClosed():
		return f.lane.closeReason()
	}
	return symptom
}

// land ends the flight, and reports whether the broker returned the message.
func (f *flight) land() (returned bool) {
	l := f.lane
	f.deadline.Stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.returns) > 0 {
		back := <-l.returns
		for candidate := range l.flights {
			candidate.returned = candidate.returned || candidate.couldBe(back)
		}
	}
	delete(l.flights, f)
	<-l.room
	return f.returned
}

// couldBe stands in for the delivery tag that a return lacks.
// Look-alikes all count as returned, which can cost a duplicate but never a message.
func (f *flight) couldBe(back amqp.Return) bool {
	if f.routingKey != back.RoutingKey || f.msg.MessageId != back.MessageId || !bytes.Equal(f.msg.Body, back.Body) {
		return false
	}
	for name, value := range f.msg.Headers {
		sent, sentText := value.(string)
		got, gotText := back.Headers[name].(string)
		if sentText && gotText && sent != got {
			return false
		}
	}
	return true
}
