package topology

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

// WorkQueue is a queue that the user's own code declares.
type WorkQueue struct {
	Name                string
	Durable, AutoDelete bool

	// Wanted are the arguments for a new queue, and Theirs those that the user configured.
	Wanted, Theirs amqp.Table

	// Build declares the queue with the given arguments, and whatever goes with it.
	Build func(*amqp.Channel, amqp.Table) error
	// Bind does the same but for the queue itself.
	Bind func(*amqp.Channel) error
}

// DeclareWorkQueue declares q, and reports whether it has other arguments than the wanted ones.
// The subscriber's channel is used only where no refusal is expected.
func (d *Declarer) DeclareWorkQueue(ctx context.Context, subscribers *amqp.Channel, q WorkQueue) (adopted bool, err error) {
	if d.visible(ctx, q.Name) {
		err = d.adopt(ctx, q)
	} else {
		// An exclusive queue belongs to the connection that declares it.
		err = q.Build(subscribers, q.Wanted)
	}
	if err != nil {
		return false, cannotDeclare(fmt.Sprintf("queue %q", q.Name), err)
	}

	// Only the broker knows, since a user's builder may ignore the arguments that it is given.
	adopted = d.visible(ctx, q.Name) && existsInAnotherForm(d.connection.Do(ctx, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(q.Name, q.Durable, q.AutoDelete, false, false, q.Wanted)
		return err
	}))
	return adopted, nil
}

func (d *Declarer) visible(ctx context.Context, queue string) bool {
	err := d.connection.Do(ctx, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	return !broker.HasCode(err, amqp.NotFound) && !broker.HasCode(err, amqp.ResourceLocked)
}

// adopt finds the arguments by trial, because AMQP has no way to read them.
func (d *Declarer) adopt(ctx context.Context, q WorkQueue) error {
	for _, arguments := range []amqp.Table{q.Wanted, q.Theirs} {
		err := d.connection.Do(ctx, func(channel *amqp.Channel) error { return q.Build(channel, arguments) })
		if !existsInAnotherForm(err) {
			return err
		}
	}
	return d.connection.Do(ctx, q.Bind)
}
