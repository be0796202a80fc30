package topology

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
)

// maxTrials is more than a queue has arguments.
const maxTrials = 24

// The broker's refusal of a declaration names one argument that differs, and ends with the value that the queue has.
var (
	differingName = regexp.MustCompile(`inequivalent arg '([a-z_-]+)' for queue `)
	currentValue  = regexp.MustCompile(` but current is (?:the value )?'(.*?)'(?: of type '(\w+)')?$`)
)

// form is what a declaration must repeat for the broker to accept it for an existing queue.
type form struct {
	durable, autoDelete bool
	arguments           amqp.Table
}

// try declares an existing queue in this form. It returns why the broker refuses that, or "", and an error only if there is no answer.
func (d *Declarer) try(ctx context.Context, queue string, f form) (refusal string, _ error) {
	err := d.onNewChannel(ctx, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(queue, f.durable, f.autoDelete, false, false, f.arguments)
		return err
	})
	var reply *amqp.Error
	if broker.IsRefusal(err) && errors.As(err, &reply) {
		return reply.Reason, nil
	}
	return "", err
}

// discover returns the form of an existing queue, and whether that is not the guess. AMQP has no way to read it,
// so the guess is corrected by each refusal in turn. If long names have cut one short, the result is the best guess so far.
func (d *Declarer) discover(ctx context.Context, queue string, guess form) (_ form, differs bool, _ error) {
	for range maxTrials {
		refusal, err := d.try(ctx, queue, guess)
		if err != nil {
			return form{}, false, err
		}
		differs = differs || differingName.MatchString(refusal)
		corrected, ok := guess.correctedBy(refusal)
		if !ok {
			break
		}
		guess = corrected
	}
	return guess, differs, nil
}

func (f form) correctedBy(refusal string) (_ form, corrected bool) {
	match := differingName.FindStringSubmatch(refusal)
	if match == nil {
		return f, false
	}
	name, value := match[1], currentValue.FindStringSubmatch(refusal)
	switch {
	case name == "durable":
		f.durable = !f.durable
	case name == "auto_delete":
		f.autoDelete = !f.autoDelete
	case value != nil:
		f = f.with(name, parseArgument(value[1], value[2], f.arguments[name]))
	default:
		// The queue has no such argument, or the refusal is cut short. The next one is shorter without the guess.
		return f.with(name, nil), f.arguments[name] != nil
	}
	return f, true
}

// parseArgument reads a value of the given AMQP type. The broker leaves that out if the guess had the right one.
func parseArgument(text, kind string, guess any) any {
	if _, guessedText := guess.(string); kind == "longstr" || kind == "" && guessedText {
		return text
	}
	if number, err := strconv.ParseInt(text, 10, 64); err == nil {
		return number
	}
	if text == "true" || text == "false" {
		return text == "true"
	}
	return text
}

// with returns f with one argument changed, or removed if value is nil.
func (f form) with(name string, value any) form {
	arguments := amqp.Table{}
	maps.Copy(arguments, f.arguments)
	if arguments[name] = value; value == nil {
		delete(arguments, name)
	}
	f.arguments = arguments
	return f
}

// typeOf returns the type of an existing queue of this form, or "". A virtual host can set the type of a queue that names none.
func (d *Declarer) typeOf(ctx context.Context, queue string, f form) (string, error) {
	if named := header.String(f.arguments[QueueType]); named != "" {
		return named, nil
	}
	for _, kind := range []string{Classic, Quorum, Stream} {
		if refusal, err := d.try(ctx, queue, f.with(QueueType, kind)); refusal == "" {
			return kind, err
		}
	}
	return "", nil
}
