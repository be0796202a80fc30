package preset

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/wire"
)

var errNoMiddleware = errors.New("it cannot be parked, because its handler lacks Preset.Middleware")

// channelState is what the preset has learnt about a subscription's AMQP channel.
type channelState struct {
	// ended is closed when the channel's deliveries have gone back to the queue.
	ended chan struct{}
	// guarded is closed, by markGuarded, once one of its messages has reached the middleware.
	guarded     chan struct{}
	markGuarded func()
	probed      atomic.Bool

	// route is known once the channel is guarded.
	route      atomic.Pointer[route]
	outerNacks outerNacks
}

func (p *Preset) stateOf(acknowledger amqp091.Acknowledger) *channelState {
	channel, _ := acknowledger.(*amqp091.Channel)
	if known, ok := p.channels.Load(channel); ok {
		return known.(*channelState)
	}
	state := &channelState{ended: make(chan struct{}), guarded: make(chan struct{})}
	state.markGuarded = sync.OnceFunc(func() { close(state.guarded) })
	if channel != nil {
		p.channels.Store(channel, state)
		// This one also closes with the channel.
		cancelled := channel.NotifyCancel(make(chan string, 1))
		go func() {
			<-cancelled
			close(state.ended)
			for range cancelled { //nolint:revive // Deliveries can still arrive until the channel closes.
			}
			p.channels.Delete(channel)
		}()
	}
	return state
}

// standIn returns an empty message that takes a faulty delivery to the middleware.
//
// A handler without the middleware would ack it. So until the middleware has been
// seen on this channel, the stand-in is nacked in advance, and only asks whether it is there.
func (d *delivery) standIn() (*message.Message, error) {
	msg := message.NewMessage(wire.Text(d.raw.Headers[amqp.DefaultMessageUUIDHeaderKey]), nil)
	if flow.Closed(d.channel.guarded) {
		d.admit(msg)
		return msg, nil
	}
	awaited := d.preset.inUse
	if d.channel.probed.Load() {
		awaited = d.channel.guarded
	}
	select {
	case <-awaited:
	case <-d.state.Stopping:
	case <-time.After(d.preset.settings.RequeuePause):
	}

	switch {
	case flow.Closed(d.channel.guarded):
		return msg, nil
	case !flow.Closed(awaited):
		d.channel.probed.Store(false)
		return nil, guard.Loggable(fmt.Errorf("%w; %w", d.fault, errNoMiddleware))
	}
	d.channel.probed.Store(true)
	msg.Nack()
	return msg, nil
}

// fillIn gives a stand-in that has reached the middleware its raw content, for recoverers and observers.
func (d *delivery) fillIn(msg *message.Message) {
	msg.Payload = bytes.Clone(d.raw.Body)
	for name, value := range d.raw.Headers {
		msg.Metadata.Set(name, wire.Text(value))
	}
}
