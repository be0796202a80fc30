package topology

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

// maxTrials is more than a queue has arguments.
const maxTrials = 24

// difference matches the broker's refusal of a declaration, which names one argument and the value that the queue has.
var difference = regexp.MustCompile(`inequivalent arg '([a-z_-]+)' for queue .* but current is (?:none|(?:the value )?'(.*?)'(?: of type '(\w+)')?)$`)

// form is what a declaration must repeat for the broker to accept it for an existing queue.
type form struct {
	durable, autoDelete bool
	arguments           amqp.Table
}

func (d *Declarer) try(ctx context.Context, queue string, f form) error {
	return d.onNewChannel(ctx, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(queue, f.durable, f.autoDelete, false, false, f.arguments)
		return err
	})
}

// discover returns the form of an existing queue. AMQP has no way to read it, so a guess is corrected by each refusal in turn.
// If a refusal cannot be read, as when long names have cut it short, the result is the best guess so far.
func (d *Declarer) discover(ctx context.Context, queue string, guess form) form {
	for range maxTrials {
		corrected, ok := guess.correctedBy(d.try(ctx, queue, guess))
		if !ok {
			break
		}
		guess = corrected
	}
	return guess
}

func (f form) correctedBy(refusal error) (form, bool) {
	var reply *amqp.Error
	if !errors.As(refusal, &reply) {
		return f, false
	}
	match := difference.FindStringSubmatch(reply.Reason)
	if match == nil {
		return f, false
	}
	name, text, kind := match[1], match[2], match[3]
	switch {
	case name == "durable":
		f.durable = !f.durable
	case name == "auto_delete":
		f.autoDelete = !f.autoDelete
	case strings.HasSuffix(reply.Reason, "none"):
		f = f.with(name, nil)
	default:
		f = f.with(name, parseArgument(text, kind, f.arguments[name]))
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
func (d *Declarer) typeOf(ctx context.Context, queue string, f form) string {
	if named := header.String(f.arguments[QueueType]); named != "" {
		return named
	}
	for _, kind := range []string{Classic, Quorum, Stream} {
		if d.try(ctx, queue, f.with(QueueType, kind)) == nil {
			return kind
		}
	}
	return ""
}
