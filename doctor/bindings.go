package doctor

import (
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/topology"
)

// What a missing binding costs.
const (
	cannotEnter  = "Messages cannot be moved into this queue, and hold up their work queue."
	cannotReturn = "Retried messages cannot come back to this queue, and stay in their wait queue."
	cannotPark   = "Failed messages cannot be parked, and hold up their work queue. What the broker itself dead-letters this way is lost."
)

// checkRoutes follows the way into each wait, side and parking queue, and the way back to each work queue.
func (c *check) checkRoutes() {
	checked := map[Binding]bool{}
	require := func(r route, queue, cost string) {
		b := Binding{Exchange: r.exchange, RoutingKey: r.key, Queue: queue, ExchangeType: amqp.ExchangeDirect}
		if r.anyKey {
			b.ExchangeType = amqp.ExchangeFanout
		}
		// The default exchange leads to every queue.
		if r.exchange != "" && !checked[b] {
			checked[b] = true
			c.checkBinding(b, cost)
		}
	}
	retryExchange := c.config.Settings.Topology.RetryExchange

	missing := map[string]bool{}
	for _, d := range c.destinations {
		if c.queues[d.Queue] != nil {
			require(route{exchange: d.Exchange, key: d.RoutingKey}, d.Queue, cannotPark)
		} else if !missing[d.Queue] {
			missing[d.Queue] = true
			c.report(Finding{
				Kind: MissingQueue, Severity: Danger, Queue: d.Queue, Cause: "This parking queue does not exist.", Cost: cannotPark,
				Mend: "Start the service, or import its definitions, to declare it. If its settings give the queue another name, check with those.",
			})
		}
	}

	for _, h := range inOrder(c.holders) {
		back, _ := h.deadLetterRoute()
		wait, _ := topology.ParseWaitName(h.Name)
		switch {
		case h.isParking():
		case c.queues[h.work] == nil:
			c.reportNoWorkQueue(h)
		case h.role != waitQueue:
			require(route{exchange: retryExchange, key: h.Name}, h.Name, cannotEnter)
		case wait.Keyed:
			require(route{exchange: h.Name, anyKey: true}, h.Name, cannotEnter)
			require(route{exchange: back.exchange, anyKey: true}, h.work, cannotReturn)
		default:
			// A wait queue is entered through the exchange that it dead-letters to, whatever the settings say today.
			require(route{exchange: back.exchange, key: h.Name}, h.Name, cannotEnter)
			require(route{exchange: back.exchange, key: h.work}, h.work, cannotReturn)
		}
	}

	for _, q := range inOrder(c.work) {
		if exchange := topology.ReturnExchange(q.Name); c.exchanges[exchange] != nil {
			require(route{exchange: exchange, anyKey: true}, q.Name, cannotReturn)
		} else if q.Type != stream {
			require(route{exchange: retryExchange, key: q.Name}, q.Name, cannotReturn)
		}
	}
}

func (c *check) checkBinding(b Binding, cost string) {
	f := Finding{Severity: Danger, Queue: b.Queue, Cost: cost, Change: &Change{Binding: &b}}
	switch {
	case c.exchanges[b.Exchange] == nil:
		f.Kind, f.Cause = MissingExchange, fmt.Sprintf("Exchange %q, which leads to it, does not exist.", b.Exchange)
		f.Mend = fmt.Sprintf("Declare it as a durable %s exchange, and bind the queue to it.", b.ExchangeType)
	case !slices.Contains(c.reachedBy(route{exchange: b.Exchange, key: b.RoutingKey, anyKey: b.ExchangeType == amqp.ExchangeFanout}), b.Queue):
		f.Kind, f.Cause = MissingBinding, fmt.Sprintf("It is not bound to exchange %q with key %q.", b.Exchange, b.RoutingKey)
		f.Mend = "Add the binding."
		b.ExchangeType = ""
	default:
		return
	}
	c.report(f)
}

func (c *check) reportNoWorkQueue(h holder) {
	c.report(Finding{
		Kind: NoWorkQueue, Severity: Danger, Queue: h.Name,
		Cause: fmt.Sprintf("Its work queue %q does not exist.", h.work),
		Cost:  "Any message in it is stranded.",
		Mend:  "Declare the work queue again, and consume it. If it was retired and this queue is empty, delete this one too.",
	})
}
