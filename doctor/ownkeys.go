package doctor

import (
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/topology"
)

// checkOwnKeys is for a dead-letter route with no fixed key. Each key with which a message can reach q must lead on to a queue.
func (c *check) checkOwnKeys(q *queue, r route) {
	leadsOn := func(key string) bool {
		return len(c.reachedBy(route{exchange: r.exchange, key: key, anyHeaders: true})) > 0
	}
	isInDoubt := func(key string) bool { return len(c.reachedBy(route{exchange: r.exchange, key: key})) == 0 }
	var lost, doubtful []string
	for _, b := range c.waysInto(q) {
		keys, isExact := c.exchanges[b.Source].keysThrough(b)
		if !slices.ContainsFunc(keys, isInDoubt) {
			continue
		}
		way := fmt.Sprintf("key %q", b.RoutingKey)
		if !c.exchanges[b.Source].routesByKey() {
			way = fmt.Sprintf("any key, through exchange %q", b.Source)
		}
		if !slices.ContainsFunc(keys, leadsOn) && (isExact || !c.mayShareKeys(b, c.exchanges[r.exchange])) {
			lost = append(lost, way)
		} else {
			doubtful = append(doubtful, way)
		}
	}

	cause := q.effective(keyDeadLetterExchange).String() + ", where each message goes by its own routing key. Messages arrive with "
	f := Finding{
		Kind: MissingBinding, Severity: Danger, Queue: q.Name, Cost: costOfBrokenRoute,
		Mend: "Bind a queue to that exchange with those keys, or set dead-letter-routing-key to one that is bound.",
	}
	switch {
	case len(lost) > 0:
		f.Cause = cause + list(lost) + ", for which no queue is bound there."
	case len(doubtful) > 0:
		f.Severity, f.Cause = Warning, cause+list(doubtful)+", and only some such messages reach a queue there."
		f.Cost = "Any other is lost when it is rejected, expires, overflows or passes a delivery limit."
	default:
		return
	}
	c.report(f)
}

// waysInto returns the bindings by which producers reach q. If it has none of its own, they use the default exchange.
func (c *check) waysInto(q *queue) []binding {
	own := slices.DeleteFunc(slices.Clone(q.bindings), func(b binding) bool {
		isRetry := b.Source == c.config.Settings.Topology.RetryExchange && b.RoutingKey == q.Name
		return b.Source == "" || isRetry || b.Source == topology.ReturnExchange(q.Name)
	})
	if len(own) > 0 {
		return own
	}
	return slices.DeleteFunc(slices.Clone(q.bindings), func(b binding) bool { return b.Source != "" })
}

// keysThrough returns the one key that a binding lets through or, if there are many, samples that no binding names.
func (e *exchange) keysThrough(b binding) (keys []string, isExact bool) {
	const word = "\x00"
	pattern := b.RoutingKey
	switch words := strings.Split(pattern, "."); {
	case !e.routesByKey():
		pattern = "#"
	case e.Type == amqp.ExchangeDirect || !slices.Contains(words, "*") && !slices.Contains(words, "#"):
		return []string{pattern}, true
	}
	for _, wordsPerHash := range []int{0, 1, 2, 16} {
		var key []string
		for part := range strings.SplitSeq(pattern, ".") {
			switch part {
			case "#":
				key = append(key, slices.Repeat([]string{word}, wordsPerHash)...)
			case "*":
				key = append(key, word)
			default:
				key = append(key, part)
			}
		}
		keys = append(keys, strings.Join(key, "."))
	}
	return keys, false
}

// mayShareKeys is false if no key that the pattern of b lets through is bound to the dead-letter exchange.
func (c *check) mayShareKeys(b binding, deadLetter *exchange) bool {
	return !c.exchanges[b.Source].routesByKey() || deadLetter.Type != amqp.ExchangeDirect ||
		slices.ContainsFunc(deadLetter.bindings, func(theirs binding) bool { return topology.MatchesTopic(b.RoutingKey, theirs.RoutingKey) })
}

// list names a few, and counts the rest.
func list(items []string) string {
	const named = 5
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	if len(items) > named {
		items = append(items[:named], fmt.Sprintf("%d more", len(items)-named))
	}
	return strings.Join(items, " or ")
}
