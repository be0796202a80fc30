package errorqueue

import (
	"cmp"
	"context"
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/topology"
)

// traits is what decides how a queue behaves when it is read. A policy can change the delivery limit unseen.
type traits struct {
	// kind is the queue's type, or empty if the user may not learn it.
	kind      string
	arguments amqp.Table
	link      *broker.Link
}

func (t traits) isClassic() bool { return t.kind == topology.Classic }
func (t traits) isQuorum() bool  { return t.kind == topology.Quorum }

func (t traits) maxPriority() int { return header.Count(t.arguments["x-max-priority"]) }

// learnTraits finds the queue's arguments by trial. The right guess is kept for the next time.
func (q *Queue) learnTraits(ctx context.Context, link *broker.Link) traits {
	// A guess that names no type would pass for any that the virtual host has as its default.
	guess := topology.Form{Durable: true, Arguments: amqp.Table{topology.QueueType: topology.Classic}}
	if q.declared != nil {
		guess.Durable, guess.AutoDelete = q.declared.Durable, q.declared.AutoDelete
		maps.Copy(guess.Arguments, q.declared.Arguments)
	}
	actual, err := topology.Discover(guess, func(form topology.Form) error {
		return q.reading.Do(ctx, func(channel *amqp.Channel) error {
			// Asking first keeps a queue that was just deleted from being created.
			if _, err := stateOf(channel, q.name); err != nil {
				return err
			}
			return form.Declare(channel, q.name)
		})
	})
	if err != nil {
		return traits{link: link}
	}
	q.declared = &actual
	return traits{kind: cmp.Or(header.String(actual.Arguments[topology.QueueType]), topology.Classic), arguments: actual.Arguments, link: link}
}
