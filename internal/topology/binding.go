package topology

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

// binding is the user's own, from an exchange to a work queue.
type binding struct {
	broker.Target
	exchangeType string
}

// catches reports whether a copy that is meant for e would reach the work queue too.
func (b binding) catches(e Endpoint) bool {
	if b.Exchange == "" || b.Exchange != e.Exchange {
		return false
	}
	switch b.exchangeType {
	case amqp.ExchangeFanout:
		return true
	case amqp.ExchangeDirect:
		return b.RoutingKey == e.RoutingKey
	case amqp.ExchangeTopic:
		return MatchesTopic(b.RoutingKey, e.RoutingKey)
	}
	return false
}

// MatchesTopic reports whether a topic binding takes a key. In the binding, * stands for one word and # for any number.
func MatchesTopic(binding, key string) bool {
	pattern, words := strings.Split(binding, "."), strings.Split(key, ".")
	// matched[i] says whether the pattern so far matches the first i words.
	matched := make([]bool, len(words)+1)
	matched[0] = true
	for _, part := range pattern {
		next := make([]bool, len(matched))
		next[0] = matched[0] && part == "#"
		for i, word := range words {
			if part == "#" {
				next[i+1] = matched[i+1] || next[i]
			} else {
				next[i+1] = matched[i] && (part == "*" || part == word)
			}
		}
		matched = next
	}
	return matched[len(words)]
}

// hasWildcard reports whether a topic exchange would take a binding key for a pattern.
func hasWildcard(key string) bool {
	return slices.ContainsFunc(strings.Split(key, "."), func(word string) bool { return word == "*" || word == "#" })
}

// checkNotCaught refuses a wait or side queue whose every message its work queue would get at once, as a second one.
func (d *Declarer) checkNotCaught(e Endpoint) error {
	d.mu.RLock()
	own := d.queues[e.Work].binding
	d.mu.RUnlock()
	if e.Queue == e.Work || !own.catches(e) {
		return nil
	}
	return broker.Mark(fmt.Errorf("queue %q is bound to %s, and so would also get each message for queue %q; name another topology.retry-exchange",
		e.Work, own.Target, e.Queue), ErrUnfit)
}

// warnIfParkingIsCaught does not refuse, since a queue may be bound like this on purpose, to hear of parked messages.
func (d *Declarer) warnIfParkingIsCaught(plan *Plan, own binding) {
	const line = "A message that is parked from this queue comes back to it, without end if it keeps failing"
	for _, e := range plan.parking() {
		if !plan.IsParking && own.catches(e) && d.firstTime(line, plan.Queue) {
			d.logger.Error(line, fmt.Errorf("it is bound to %s, which also leads to queue %q; park through another exchange", own.Target, e.Queue),
				watermill.LogFields{"queue": plan.Queue})
		}
	}
}
