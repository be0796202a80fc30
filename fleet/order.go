package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/text"
)

// Errors of the orders, for errors.Is.
var (
	// ErrUnknownQueue means that no replica has the queue. Nothing was ordered.
	ErrUnknownQueue = errors.New("no replica has this queue")
	// ErrNotObeyed means that the order was given, and that a replica has not confirmed it or a consumer is outside the fleet.
	// The Result is valid beside it.
	ErrNotObeyed = errors.New("not all have obeyed")
	// ErrNoOutage means that ParkProbe found no replica with an outage on the queue.
	ErrNoOutage = errors.New("no replica has an outage on this queue")
)

// Order is what an operator has ordered for a queue.
type Order struct {
	// Action is "pause", "resume", "limit" or "park-probe".
	Action string `json:"action"`
	Queue  string `json:"queue"`
	// Rate is a limit's calls a second, for all replicas together.
	Rate   float64   `json:"rate,omitempty"`
	By     string    `json:"by,omitempty"`
	Reason string    `json:"reason,omitempty"`
	At     time.Time `json:"at"`
	// Until is when the order ends by itself, or zero.
	Until time.Time `json:"until,omitzero"`
}

// Options go with an order. All are optional.
type Options struct {
	// By names who gives the order, in up to 255 bytes, and Reason says why, in up to 1,000. Status and the log show both.
	By, Reason string
	// For ends a pause or a limit after this time, by each replica's clock.
	For time.Duration
}

// Result says how an order was received.
type Result struct {
	Order Order
	// Replaced is the pause or the limit that stood until then, or nil.
	Replaced *Order
	// Obeyed has the replicas of the queue that have confirmed the order, as they were just after it.
	// For ParkProbe, it has those that had an outage.
	Obeyed []Replica
	// Others has the replicas that have not. A silent replica obeys a stored order when it wakes.
	Others []Replica
	// Outsiders counts the queue's consumers that belong to no replica of the fleet, and that a pause or a limit does not reach.
	Outsiders int
	// LogErr is why the order is missing from the log, or nil.
	LogErr error
}

// Pause stops every replica from starting calls for a queue, until Resume. Running calls finish.
// The order is stored in the broker, and a replica that starts later reads it before it takes a message.
func (c *Client) Pause(ctx context.Context, queue string, options Options) (Result, error) {
	return c.give(ctx, orders.Order{Action: orders.Pause, Queue: queue}, options)
}

// Resume ends a Pause. It ends neither an outage nor a Preset.Pause.
func (c *Client) Resume(ctx context.Context, queue string, options Options) (Result, error) {
	return c.give(ctx, orders.Order{Action: orders.Resume, Queue: queue}, options)
}

// Limit allows all replicas together this many calls a second for a queue, in place of their setting rate-limit.
// It is stored as a Pause is. A rate of 0 ends the limit, and the setting applies again.
func (c *Client) Limit(ctx context.Context, queue string, perSecond float64, options Options) (Result, error) {
	return c.give(ctx, orders.Order{Action: orders.Limit, Queue: queue, Rate: perSecond}, options)
}

// ParkProbe does what Preset.ParkProbe does, in each replica that has an outage on the queue. It is not stored.
func (c *Client) ParkProbe(ctx context.Context, queue string, options Options) (Result, error) {
	return c.give(ctx, orders.Order{Action: orders.ParkProbe, Queue: queue}, options)
}

// Orders returns the pauses and limits that stand. It asks no replica, and declares nothing.
func (c *Client) Orders(ctx context.Context) ([]Order, error) {
	stored, err := orders.Read(ctx, c.bus, c.ignore)
	if err != nil && !transport.IsMissing(err) {
		return nil, err
	}
	standing := []Order{}
	for _, o := range stored.Standing(time.Now()) {
		standing = append(standing, Order(o))
	}
	return standing, nil
}

func (c *Client) give(ctx context.Context, order orders.Order, options Options) (Result, error) {
	restricts := order.Action == orders.Pause || order.Rate > 0
	order.By, order.Reason, order.At = options.By, options.Reason, time.Now().UTC()
	if err := order.Validate(); err != nil {
		return Result{}, err
	}
	if options.For < 0 || options.For > 0 && !restricts {
		return Result{}, errors.New("only a pause or a limit can last for a time, which must be positive")
	}
	outsiders, err := c.survey(ctx, order.Queue)
	if err != nil {
		return Result{}, err
	}
	if options.For > 0 {
		order.Until = time.Now().Add(options.For).UTC()
	}
	var replaced *Order
	if order.Action != orders.ParkProbe {
		switch order, replaced, err = c.store(ctx, order); {
		case errors.Is(err, broker.ErrOutcomeUnknown):
			return Result{}, fmt.Errorf("the order may or may not stand, so look at the status: %w", err)
		case err != nil:
			return Result{}, fmt.Errorf("the order could not be stored: %w", err)
		}
	}

	result := Result{Order: Order(order), Replaced: replaced}
	if restricts {
		result.Outsiders = outsiders
	}
	replies, err := c.ask(ctx, &order, cmp.Or(c.wait, orderWait))
	if err != nil {
		err = fmt.Errorf("%w: the order was given, and no answers could be had: %w", ErrNotObeyed, err)
	} else {
		err = result.tally(replies)
	}
	if !errors.Is(err, ErrNoOutage) {
		result.LogErr = c.Record(ctx, result.entry(options, err))
	}
	return result, err
}

// survey makes sure that the fleet knows a queue, and counts the queue's consumers that are outside the fleet.
func (c *Client) survey(ctx context.Context, queue string) (int, error) {
	counts, replies, err := c.askAndCount(ctx, queue)
	if err != nil {
		return 0, err
	}
	var status Status
	outsiders := counts.Consumers
	for _, r := range replies {
		status.Replicas = append(status.Replicas, r.Replica)
		if outsiders -= r.Consumers[queue]; r.Replica.Silent && r.Replica.has(queue) {
			outsiders-- // Its consumer is no outsider.
		}
	}
	// A quorum queue with a single active consumer counts no standby, so the sum does not tell whose the active one is.
	if outsiders <= 0 && counts.Consumers > 0 && allStandBy(status.Replicas, queue) {
		if counts.Messages > 0 {
			outsiders = 1
		} else {
			c.warn(errors.New("no replica has had a message of this queue yet, so its single active consumer may be outside the fleet"))
		}
	}
	if status.Knows(queue) != nil {
		// An order must be able to end while its service is down.
		if status.Orders, err = c.Orders(ctx); err != nil {
			return 0, err
		}
	}
	return max(outsiders, 0), status.Knows(queue)
}

func allStandBy(replicas []Replica, queue string) bool {
	return !slices.ContainsFunc(replicas, func(r Replica) bool {
		return slices.ContainsFunc(r.Queues, func(q Queue) bool { return q.Queue == queue && q.State != Standby })
	})
}

// askAndCount returns the queue's counts as they were when the replicas answered. It asks again if a consumer has come or gone meanwhile.
func (c *Client) askAndCount(ctx context.Context, queue string) (counts amqp.Queue, replies []reply, err error) {
	const tries = 3
	before, _ := c.bus.Inspect(ctx, queue) // The next count tells of a failure.
	for try := 1; ; try++ {
		if replies, err = c.ask(ctx, nil, cmp.Or(c.wait, statusWait)); err != nil {
			return amqp.Queue{}, nil, err
		}
		after, err := c.bus.Inspect(ctx, queue)
		if err != nil && !transport.IsMissing(err) {
			c.warn(fmt.Errorf("a consumer outside the fleet may go unnoticed: %w", err))
		}
		if err != nil || after.Consumers == before.Consumers || try == tries {
			return amqp.Queue{Consumers: min(before.Consumers, after.Consumers), Messages: min(before.Messages, after.Messages)}, replies, nil
		}
		before = after
	}
}

// store declares the stream, or its binding, if that turns out to be missing.
func (c *Client) store(ctx context.Context, order orders.Order) (_ orders.Order, replaced *Order, err error) {
	for declared := false; ; declared = true {
		var stored orders.Stored
		if stored, err = orders.Read(ctx, c.bus, c.ignore); err == nil {
			if old, stands := stored.Find(order.Queue, order.Subject(), time.Now()); stands {
				replaced = (*Order)(&old)
			}
			order = stored.Supersede(order)
			stored.Add(order)
			err = stored.Write(ctx, c.bus)
		}
		if declared || !transport.IsMissing(err) && !errors.Is(err, broker.ErrUnroutable) {
			return order, replaced, err
		}
		if err := c.bus.Declare(ctx, transport.Orders); err != nil {
			return order, nil, err
		}
	}
}

func (r Replica) has(queue string) bool {
	return slices.ContainsFunc(r.Queues, func(q Queue) bool { return q.Queue == queue })
}

// tally sorts the replies into the result, and returns the order's error.
func (r *Result) tally(replies []reply) error {
	var faults []string
	for _, each := range replies {
		replica := each.Replica
		hasQueue := replica.has(r.Order.Queue)
		name := text.Line(replica.Instance, orders.MaxName)
		switch {
		// A replica that froze as it started has announced no queue yet.
		case replica.Silent && (hasQueue || len(replica.Queues) == 0):
			r.Others, faults = append(r.Others, replica), append(faults, name+" did not answer")
		case hasQueue && each.Obeyed:
			r.Obeyed = append(r.Obeyed, replica)
		case hasQueue && each.Hindrance != "":
			r.Others, faults = append(r.Others, replica), append(faults, name+" cannot: "+text.Line(each.Hindrance, orders.MaxReason))
		case hasQueue && r.Order.Action != orders.ParkProbe:
			r.Others, faults = append(r.Others, replica), append(faults, name+" has a later order, or a clock by which this one is over")
		}
	}
	if r.Outsiders > 0 {
		faults = append(faults, fmt.Sprintf("consumers outside the fleet: %d", r.Outsiders))
	}
	switch {
	case len(faults) > 0:
		return fmt.Errorf("%w: %s", ErrNotObeyed, strings.Join(faults, "; "))
	case r.Order.Action == orders.ParkProbe && len(r.Obeyed) == 0:
		return ErrNoOutage
	}
	return nil
}

func (r *Result) entry(options Options, err error) Entry {
	e := Entry{Action: r.Order.Action, Queue: r.Order.Queue, By: options.By, Reason: options.Reason, Count: len(r.Obeyed)}
	switch {
	case r.Order.Rate > 0:
		e.Detail = "to " + strconv.FormatFloat(r.Order.Rate, 'f', -1, 64) + "/s"
	case r.Order.Action == orders.Limit:
		e.Detail = "off"
	}
	if options.For > 0 {
		e.Detail = strings.TrimSpace(e.Detail + " for " + options.For.String())
	}
	if err != nil {
		e.Error = err.Error()
	}
	return e
}
