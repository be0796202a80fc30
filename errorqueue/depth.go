package errorqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/topology"
)

// recountInterval is the pause before a queue that gave no count is asked again.
const recountInterval = 50 * time.Millisecond

// ErrDepthUnknown means that the broker cannot say what a queue holds. It may well not be empty.
var ErrDepthUnknown = errors.New("the queue's depth is unknown")

// Depth is the broker's count of a queue.
type Depth struct {
	// Ready is how many messages wait to be delivered.
	Ready int
	// Consumers is above zero while a service or an operation of this package reads the queue.
	Consumers int
	// Partial means that the queue may hold more than Ready. AMQP does not count messages that a
	// consumer holds, nor those of a wait queue that are due and that their work queue has not taken.
	Partial bool
}

// Depth counts the messages of the named queue, or of this one if name is empty, without reading them.
// It may be called at any time, also during another operation.
// The error wraps ErrNoQueue or ErrDepthUnknown where one of them applies.
func (q *Queue) Depth(ctx context.Context, name string) (Depth, error) {
	name = cmp.Or(name, q.name)
	if name == q.name && q.inUse.Load() {
		state, err := inspect(ctx, q.counting, name)
		return Depth{Ready: state.Messages, Consumers: max(state.Consumers, 1), Partial: true}, err
	}
	return q.count(ctx, q.counting, name)
}

func (q *Queue) count(ctx context.Context, via *broker.Connection, name string) (Depth, error) {
	state, err := inspect(ctx, via, name)
	if err != nil {
		return Depth{}, err
	}
	depth := depthOf(state)
	if isBlank(state) {
		if depth, err = q.verifyEmpty(ctx, via, name); err != nil {
			return Depth{}, err
		}
	}
	if wait, ok := topology.ParseWaitName(name); ok {
		depth.Partial = true
		if _, err := inspect(ctx, via, wait.Work); depth.Ready == 0 && errors.Is(err, ErrNoQueue) {
			return Depth{}, fmt.Errorf("%w: the work queue %q is missing, and RabbitMQ neither counts nor delivers the messages in %q that are due to return to it",
				ErrDepthUnknown, wait.Work, name)
		}
	}
	return depth, nil
}

func depthOf(state amqp.Queue) Depth {
	return Depth{Ready: state.Messages, Consumers: state.Consumers, Partial: state.Consumers > 0}
}

// isBlank reports whether state is what the broker answers for an empty queue,
// but also for a quorum queue whose leader is away or takes more than 250 ms.
func isBlank(state amqp.Queue) bool { return state.Messages == 0 && state.Consumers == 0 }

// verifyEmpty asks for a message, which only the queue itself can answer. If one comes, it is handed back.
func (q *Queue) verifyEmpty(ctx context.Context, via *broker.Connection, name string) (Depth, error) {
	var found bool
	err := via.Do(ctx, func(channel *amqp.Channel) (err error) {
		_, found, err = channel.Get(name, false)
		return err
	})
	switch {
	case ctx.Err() != nil:
		return Depth{}, ctx.Err()
	case broker.HasCode(err, amqp.AccessRefused), broker.HasCode(err, amqp.ResourceLocked):
		// The user may not read the queue, or it allows only a single active consumer.
		return Depth{Partial: true}, nil
	case err != nil:
		return Depth{}, fmt.Errorf("%w: %q does not answer (has it a leader?): %w", ErrDepthUnknown, name, err)
	case !found:
		return Depth{}, nil
	}
	for deadline := time.Now().Add(q.timeout); time.Now().Before(deadline); {
		if state, err := inspect(ctx, via, name); err != nil || !isBlank(state) {
			return depthOf(state), err
		}
		if err := sleep(ctx, recountInterval); err != nil {
			return Depth{}, err
		}
	}
	return Depth{}, fmt.Errorf("%w: %q delivers messages, but counts none", ErrDepthUnknown, name)
}

func inspect(ctx context.Context, via *broker.Connection, name string) (amqp.Queue, error) {
	// The name may come from a header, and one that AMQP cannot carry would cost the connection.
	if !isShortString(name) {
		return amqp.Queue{}, fmt.Errorf("%w: %.60q cannot be a queue's name", ErrNoQueue, name)
	}
	var state amqp.Queue
	err := via.Do(ctx, func(channel *amqp.Channel) (err error) {
		state, err = stateOf(channel, name)
		return err
	})
	switch {
	case broker.HasCode(err, amqp.NotFound):
		return amqp.Queue{}, fmt.Errorf("%w: %q", ErrNoQueue, name)
	case err != nil:
		return amqp.Queue{}, err
	}
	return state, nil
}

func stateOf(channel *amqp.Channel, queue string) (amqp.Queue, error) {
	return channel.QueueDeclarePassive(queue, false, false, false, false, nil)
}

func isShortString(s string) bool { return len(s) <= maxShortString && utf8.ValidString(s) }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
