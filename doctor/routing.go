package doctor

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/preset"
)

// route is where a message is published.
type route struct {
	exchange, key string
	// anyKey is set where each message keeps a key of its own.
	anyKey bool
	// anyHeaders also follows the bindings that only messages with certain headers take.
	anyHeaders bool
}

func (r route) from(exchange string) route {
	r.exchange = exchange
	return r
}

// deadLetterRoute returns where the broker sends what it removes from q, if anywhere.
func (q *queue) deadLetterRoute() (r route, exists bool) {
	exchange, key := q.effective(keyDeadLetterExchange), q.effective(keyDeadLetterRoutingKey)
	return route{exchange: exchange.text(), key: key.text(), anyKey: !key.isSet()}, exchange.isSet()
}

func (q *queue) deadLettersTo(d preset.Destination) bool {
	r, _ := q.deadLetterRoute()
	return r == route{exchange: d.Exchange, key: d.RoutingKey}
}

// deadLetterQueues names the queues that other queues dead-letter to.
func (h *virtualHost) deadLetterQueues() map[string]bool {
	routes := map[route]bool{}
	for _, q := range h.queues {
		if r, exists := q.deadLetterRoute(); exists {
			r.anyHeaders = true
			routes[r] = true
		}
	}
	names := map[string]bool{}
	for r := range routes {
		for _, name := range h.reachedBy(r) {
			names[name] = true
		}
	}
	return names
}

// reachedBy names the queues that a message on this route can reach.
func (h *virtualHost) reachedBy(r route) []string { return h.follow(r, map[string]bool{}) }

func (h *virtualHost) follow(r route, visited map[string]bool) (queues []string) {
	e := h.exchanges[r.exchange]
	if e == nil || visited[e.Name] {
		return nil
	}
	visited[e.Name] = true

	for _, b := range e.bindings {
		switch {
		case !r.anyKey && !e.passes(b, r.key), !r.anyHeaders && e.needsHeaders(b):
		case b.DestinationType == "queue":
			queues = append(queues, b.Destination)
		default:
			queues = append(queues, h.follow(r.from(b.Destination), visited)...)
		}
	}
	if alternate, ok := h.alternateExchange(e); ok && len(queues) == 0 {
		return h.follow(r.from(alternate), visited)
	}
	return queues
}

func (h *virtualHost) alternateExchange(e *exchange) (name string, ok bool) {
	const key = "alternate-exchange"
	name, ok = e.Arguments[key].(string)
	if policy := h.policies[e.PolicyName]; !ok && policy != nil {
		name, ok = policy.Definition[key].(string)
	}
	return name, ok
}

func (e *exchange) routesByKey() bool {
	return e.Type == amqp.ExchangeDirect || e.Type == amqp.ExchangeTopic
}

func (e *exchange) needsHeaders(b binding) bool {
	match, hasMatch := b.Arguments["x-match"].(string)
	takesAll := len(b.Arguments) == 0 || len(b.Arguments) == 1 && hasMatch && strings.HasPrefix(match, "all")
	return e.Type == amqp.ExchangeHeaders && !takesAll
}

func (e *exchange) passes(b binding, key string) bool {
	if e.Type == amqp.ExchangeTopic {
		return topology.MatchesTopic(b.RoutingKey, key)
	}
	return !e.routesByKey() || b.RoutingKey == key
}
