package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"text/tabwriter"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// report finds out where the orders ended. A service needs nothing like it.
type report struct {
	uri      string
	queues   []string
	outcomes chan middleware.Event
	rows     map[string]string
}

func newReport(uri, queue string, topology preset.Topology) *report {
	return &report{
		uri:      uri,
		queues:   []string{queue, topology.DeadLetter.Queue, topology.Error.Queue},
		outcomes: make(chan middleware.Event, 100),
		rows:     map[string]string{},
	}
}

func (r *report) observe(event middleware.Event) {
	if event.Outcome != recoverer.Retried {
		r.outcomes <- event
	}
}

func (r *report) awaitAll(ctx context.Context) error {
	for range orders {
		select {
		case event := <-r.outcomes:
			if event.Outcome == recoverer.Handled {
				r.rows[event.Message.UUID] = fmt.Sprintf("%d\tacked\t-", event.Attempts)
			}
		case <-ctx.Done():
			return fmt.Errorf("not every order reached an outcome: %w", ctx.Err())
		}
	}
	return nil
}

// print takes the broker's word for whatever was not handled.
func (r *report) print(out io.Writer) error {
	err := r.eachQueue(func(channel *amqp091.Channel, queue string) error {
		for {
			found, ok, err := channel.Get(queue, true)
			if !ok {
				return err
			}
			id := fmt.Sprint(found.Headers[amqp.DefaultMessageUUIDHeaderKey])
			r.rows[id] = fmt.Sprintf("%v\t%s\t%v", found.Headers["spillway-attempts"], queue, found.Headers["x-exception"])
		}
	})
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MESSAGE\tATTEMPTS\tENDED\tERROR")
	for _, order := range orders {
		fmt.Fprintf(table, "%s\t%s\n", order.UUID, r.rows[order.UUID])
	}
	return errors.Join(err, table.Flush())
}

func (r *report) deleteQueues() {
	err := r.eachQueue(func(channel *amqp091.Channel, queue string) error {
		_, err := channel.QueueDelete(queue, false, false, false)
		return err
	})
	if err != nil {
		log.Println("cannot delete the example's queues:", err)
	}
}

func (r *report) eachQueue(work func(*amqp091.Channel, string) error) error {
	connection, err := amqp091.Dial(r.uri)
	if err != nil {
		return err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	for _, queue := range r.queues {
		if err == nil {
			err = work(channel, queue)
		}
	}
	return err
}
