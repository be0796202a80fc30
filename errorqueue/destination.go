package errorqueue

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/topology"
)

// ErrNoOrigin is why Replay keeps a message that does not say which queue it failed in. Set ReplayOptions.To.
var ErrNoOrigin = errors.New("the origin queue is not recorded")

var errSameQueue = errors.New("the destination is the queue that is being read")

// destination is a queue that a replay sends to.
type destination struct {
	// obstacle says why it can take nothing, if so.
	obstacle   error
	noConsumer bool
	// returnExchange, if set, leads to this queue alone under any routing key. With its original key, a
	// message that later expires or is rejected reaches the queue's own dead-letter exchange as it first would have.
	returnExchange string
	// tried is set once a message has been sent.
	tried bool
}

// survey lets a dry run foresee a missing queue. Safety rests on the confirm alone,
// so a queue that the user may not inspect gets the benefit of the doubt.
func (q *Queue) survey(ctx context.Context, name string) *destination {
	switch name {
	case "":
		return &destination{obstacle: ErrNoOrigin}
	case q.name:
		return &destination{obstacle: errSameQueue}
	}
	state, err := inspect(ctx, q.counting, name)
	if errors.Is(err, ErrNoQueue) {
		return &destination{obstacle: err}
	}
	return &destination{noConsumer: err == nil && state.Consumers == 0, returnExchange: q.returnExchange(ctx, name)}
}

// returnExchange returns the name of the queue's return exchange, unless it is sure that there is none.
func (q *Queue) returnExchange(ctx context.Context, queue string) string {
	name := topology.ReturnExchange(queue)
	if !isShortString(name) {
		return ""
	}
	err := q.counting.Do(ctx, func(channel *amqp.Channel) error {
		if err := channel.ExchangeDeclarePassive(name, amqp.ExchangeFanout, true, false, false, false, nil); err != nil {
			return err
		}
		// An exchange of another type is somebody else's, and only shares the name.
		return channel.ExchangeDeclare(name, amqp.ExchangeFanout, true, false, false, false, nil)
	})
	// A user who may not declare it may still be allowed to publish to it.
	if err != nil && !broker.HasCode(err, amqp.AccessRefused) {
		return ""
	}
	return name
}

// isClosedRoute reports whether a message was not published because its exchange is forbidden, gone or unbound.
func isClosedRoute(err error) bool {
	return broker.HasCode(err, amqp.AccessRefused) || broker.HasCode(err, amqp.NotFound) || errors.Is(err, broker.ErrUnroutable)
}
