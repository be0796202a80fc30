package errorqueue

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/topology"
)

// maxTrials is more than the arguments that a queue can have.
const maxTrials = 24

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

// declaration is a guess at how a queue was declared.
type declaration struct {
	transient, autoDelete bool
	arguments             amqp.Table
}

// learnTraits finds the queue's arguments by trial, because AMQP cannot read them. The broker refuses to declare
// a queue that exists with others, and names the first that differs. The right guess is kept for the next time.
func (q *Queue) learnTraits(ctx context.Context, link *broker.Link) traits {
	guess := declaration{q.declared.transient, q.declared.autoDelete, amqp.Table{topology.QueueType: topology.Classic}}
	maps.Copy(guess.arguments, q.declared.arguments)
	for range maxTrials {
		err := q.reading.Do(ctx, func(channel *amqp.Channel) error {
			// Asking first keeps a queue that was just deleted from being created.
			if _, err := stateOf(channel, q.name); err != nil {
				return err
			}
			_, err := channel.QueueDeclare(q.name, !guess.transient, guess.autoDelete, false, false, guess.arguments)
			return err
		})
		if err == nil {
			q.declared = guess
			return traits{kind: cmp.Or(header.String(guess.arguments[topology.QueueType]), topology.Classic), arguments: guess.arguments, link: link}
		}
		var refusal *amqp.Error
		if !errors.As(err, &refusal) || !guess.correct(refusal.Reason) {
			break
		}
	}
	return traits{link: link}
}

var inequivalent = regexp.MustCompile(`inequivalent arg '([^']+)' .* but current is (none|(?:the value )?'(.*?)'(?: of type '(\w+)')?)$`)

// correct reports whether the broker's reason for a refusal told what to change.
func (d *declaration) correct(reason string) bool {
	parts := inequivalent.FindStringSubmatch(reason)
	if parts == nil {
		return false
	}
	name, absent, value, valueType := parts[1], parts[2] == "none", parts[3], parts[4]
	number, notNumber := strconv.ParseInt(value, 10, 64)
	switch {
	case name == "durable":
		d.transient = value == "false"
	case name == "auto_delete":
		d.autoDelete = value == "true"
	case absent:
		delete(d.arguments, name)
	case valueType == "bool":
		d.arguments[name] = value == "true"
	case valueType == "longstr" || notNumber != nil:
		d.arguments[name] = value
	default:
		d.arguments[name] = number
	}
	return true
}
