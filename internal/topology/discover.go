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

// Form is what a declaration must repeat for the broker to accept it for an existing queue.
type Form struct {
	Durable, AutoDelete bool
	Arguments           amqp.Table
}

// Declare declares a queue in this form.
func (f Form) Declare(channel *amqp.Channel, queue string) error {
	_, err := channel.QueueDeclare(queue, f.Durable, f.AutoDelete, false, false, f.Arguments)
	return err
}

// Discover returns the form of an existing queue. AMQP has no way to read it, so the guess is corrected by each refusal of declare in turn.
// If that leads nowhere, as when long names have cut a refusal short, it returns the best guess so far and declare's last error.
func Discover(guess Form, declare func(Form) error) (Form, error) {
	for trial := 1; ; trial++ {
		err := declare(guess)
		corrected, ok := guess.correctedBy(refusalIn(err))
		if !ok || trial == maxTrials {
			return guess, err
		}
		guess = corrected
	}
}

// refusalIn returns the broker's reason for refusing a declaration, or "" if err is no refusal.
func refusalIn(err error) string {
	var reply *amqp.Error
	if broker.IsRefusal(err) && errors.As(err, &reply) {
		return reply.Reason
	}
	return ""
}

func (d *Declarer) try(ctx context.Context, queue string, f Form) error {
	return d.ask(ctx, func(channel *amqp.Channel) error { return f.Declare(channel, queue) })
}

// discover is Discover, and also reports whether the guess was wrong. It returns an error only if the broker gives no answer.
func (d *Declarer) discover(ctx context.Context, queue string, guess Form) (_ Form, differs bool, _ error) {
	actual, err := Discover(guess, func(f Form) error {
		err := d.try(ctx, queue, f)
		differs = differs || differingName.MatchString(refusalIn(err))
		return err
	})
	if err != nil && refusalIn(err) == "" {
		return Form{}, false, err
	}
	return actual, differs, nil
}

func (f Form) correctedBy(refusal string) (_ Form, corrected bool) {
	match := differingName.FindStringSubmatch(refusal)
	if match == nil {
		return f, false
	}
	name, value := match[1], currentValue.FindStringSubmatch(refusal)
	switch {
	case name == "durable":
		f.Durable = !f.Durable
	case name == "auto_delete":
		f.AutoDelete = !f.AutoDelete
	case value != nil:
		f = f.with(name, parseArgument(value[1], value[2], f.Arguments[name]))
	default:
		// The queue has no such argument, or the refusal is cut short. The next one is shorter without the guess.
		return f.with(name, nil), f.Arguments[name] != nil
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
func (f Form) with(name string, value any) Form {
	arguments := amqp.Table{}
	maps.Copy(arguments, f.Arguments)
	if arguments[name] = value; value == nil {
		delete(arguments, name)
	}
	f.Arguments = arguments
	return f
}

// typeOf returns the type of an existing queue of this form, or "". A virtual host can set the type of a queue that names none.
func (d *Declarer) typeOf(ctx context.Context, queue string, f Form) (string, error) {
	if named := header.String(f.Arguments[QueueType]); named != "" {
		return named, nil
	}
	for _, kind := range []string{Classic, Quorum, Stream} {
		if err := d.try(ctx, queue, f.with(QueueType, kind)); refusalIn(err) == "" {
			return kind, err
		}
	}
	return "", nil
}
