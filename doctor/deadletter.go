package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/topology"
)

// checkDeadLettering asks what becomes of a message that the broker removes from a work queue.
func (c *check) checkDeadLettering() {
	hasWaitQueue := map[string]bool{}
	for _, h := range c.holders {
		hasWaitQueue[h.work] = hasWaitQueue[h.work] || h.role == waitQueue
	}
	for _, q := range inOrder(c.work) {
		if q.Type == stream {
			continue
		}
		c.checkWorkQueueLifetime(q)
		r, exists := q.deadLetterRoute()
		if !exists {
			c.reportNoRoute(q)
			continue
		}
		c.checkOutrankedPolicy(q)
		// The way to the settings' own dead-letter queue has been followed already.
		if !q.deadLettersTo(expand(c.config.Settings.Topology.DeadLetter, q.Name)) {
			c.checkRouteEndsInQueue(q, r)
		}
		if hasWaitQueue[q.Name] {
			c.checkRoutingKeyIsKept(q, r)
		}
	}

	for _, q := range c.others {
		if _, exists := q.deadLetterRoute(); !exists && c.hasDeliveryLimit(q) {
			c.reportNoRouteOfUnrecognised(q)
		}
	}
}

// reportNoRouteOfUnrecognised offers no change, since the queue's owner may want its messages dropped.
func (c *check) reportNoRouteOfUnrecognised(q *queue) {
	c.report(Finding{
		Kind: NoDeadLetterRoute, Severity: Warning, Queue: q.Name,
		Cause: fmt.Sprintf("It is a %s queue with no dead-letter route, and may or may not be consumed through Spillway.", q.Type),
		Cost:  costOfNoRoute(c.removals(q)),
		Mend:  "Name the service's work queues, to have this one checked and mended, or left out.",
	})
}

func costOfNoRoute(removed []string) string {
	return fmt.Sprintf("The broker drops messages that %s.", strings.Join(removed, ", or "))
}

func (c *check) checkWorkQueueLifetime(q *queue) {
	for _, s := range q.limits(keyExpires) {
		// An argument is the service's own choice.
		if s.source != fromArgument {
			c.report(Finding{
				Kind: QueueExpires, Severity: Warning, Queue: q.Name, Cause: s.String() + ".",
				Cost: fmt.Sprintf("If the service is stopped or paused for %s, the broker deletes the queue and its messages.", duration(s)),
				Mend: fmt.Sprintf("Unless that is intended, narrow the pattern of %q.", s.policy.Name),
			})
		}
	}
}

func (h *virtualHost) hasDeliveryLimit(q *queue) bool {
	return q.Type == topology.Quorum &&
		(q.mayLack(keyDeliveryLimit) && h.hasDefaultDeliveryLimit() || slices.ContainsFunc(q.limits(keyDeliveryLimit), h.withinReach))
}

// removals says which messages the broker removes from q, in words.
func (c *check) removals(q *queue) (removed []string) {
	if c.hasDeliveryLimit(q) {
		removed = append(removed, "pass the delivery limit")
	}
	if len(q.limits(keyMessageTTL)) > 0 {
		removed = append(removed, "expire")
	}
	if len(q.limits(keyMaxLength, keyMaxLengthBytes)) > 0 && q.dropsHead() {
		removed = append(removed, "overflow")
	}
	if c.config.Settings.BrokerReject {
		removed = append(removed, "are rejected under broker-reject")
	}
	return removed
}

func (c *check) reportNoRoute(q *queue) {
	f := Finding{
		Kind: NoDeadLetterRoute, Severity: Danger, Queue: q.Name,
		Cause: fmt.Sprintf("It is a %s queue, and neither its arguments nor a policy give it a dead-letter route.", q.Type),
		Mend:  "Add a policy with dead-letter-exchange and dead-letter-routing-key.",
	}
	if q.policy != nil {
		f.Mend = fmt.Sprintf("Only one policy applies, so add dead-letter-exchange and dead-letter-routing-key to a copy of %q that outranks it.", q.policy.Name)
	}
	switch removed := c.removals(q); {
	case len(removed) > 0 && c.guessed && q.Type != topology.Quorum:
		c.reportNoRouteOfUnrecognised(q)
		return
	case len(removed) > 0:
		f.Cost = costOfNoRoute(removed)
	case q.Type == topology.Quorum && !c.hasDefaultDeliveryLimit() && len(q.limits(keyDeliveryLimit)) == 0:
		f.Severity = Warning
		f.Cost = fmt.Sprintf("From RabbitMQ 4 on, the broker drops a message that is returned more than %d times.", defaultDeliveryLimit)
	default:
		return
	}
	f.Change = c.wantDeadLetterRoute(q)
	c.report(f)
}

func (c *check) checkOutrankedPolicy(q *queue) {
	for _, key := range []string{keyDeadLetterExchange, keyDeadLetterRoutingKey} {
		argument, outranked := q.setting(key, fromArgument), q.setting(key, fromPolicy)
		// An argument's key also replaces each message's own, on which a policy with no key relies.
		if argument.isSet() && q.setting(keyDeadLetterExchange, fromPolicy).isSet() && argument.value != outranked.value {
			c.report(Finding{
				Kind: PolicyOutranked, Severity: Warning, Queue: q.Name,
				Cause: fmt.Sprintf("%s, which outranks the dead-letter route of policy %q.", argument, q.policy.Name),
				Cost:  "Its dead letters do not arrive where that policy's owner looks for them.",
				Mend: "If the policy should win, set topology.dead-letter-arguments to false, leave the arguments out of " +
					"the service's config, and delete the queue when it is empty, so that it is declared without them.",
			})
			return
		}
	}
}

const costOfBrokenRoute = "What is rejected, expires, overflows or passes a delivery limit is lost."

func (c *check) checkRouteEndsInQueue(q *queue, r route) {
	cause := q.effective(keyDeadLetterExchange).String()
	f := Finding{Severity: Danger, Queue: q.Name, Cost: costOfBrokenRoute}
	switch {
	case c.exchanges[r.exchange] == nil:
		f.Kind, f.Cause = MissingExchange, cause+", and that exchange does not exist."
		f.Mend = "Declare the exchange, and bind a queue to it."
	case c.leadsOnlyBack(q, r):
		f.Kind, f.Cause = MissingBinding, cause+", which leads only back to this queue."
		f.Cost = "What expires, overflows or passes a delivery limit is dropped as a cycle. What is rejected comes back at once, for ever."
		f.Mend = "Give the queue a dead-letter route to another queue."
	case len(c.reachedBy(r)) > 0:
		if r.anyKey {
			c.checkOwnKeys(q, r)
		}
		return
	case len(c.reachedBy(route{exchange: r.exchange, key: r.key, anyKey: r.anyKey, anyHeaders: true})) > 0:
		f.Kind, f.Severity, f.Cause = MissingBinding, Warning, cause+", which leads to a queue only for messages with certain headers."
		f.Cost = "Any other message is lost when it is rejected, expires, overflows or passes a delivery limit."
		f.Mend = "Bind a queue to the exchange with no arguments, or give it an alternate exchange."
	case r.anyKey:
		f.Kind, f.Cause = MissingBinding, cause+", and that exchange leads to no queue."
		f.Mend = "Bind a queue to the exchange."
	default:
		f.Kind, f.Cause = MissingBinding, fmt.Sprintf("%s, and key %q leads to no queue there.", cause, r.key)
		f.Mend = "Bind a queue to the exchange with that key."
	}
	c.report(f)
}

// leadsOnlyBack reports whether some message that the broker removes from q has no other queue to go to.
func (c *check) leadsOnlyBack(q *queue, r route) bool {
	isOnlyBack := func(r route) bool {
		r.anyHeaders = true
		reached := c.reachedBy(r)
		return len(reached) > 0 && !slices.ContainsFunc(reached, func(name string) bool { return name != q.Name })
	}
	switch {
	case len(c.removals(q)) == 0:
		return false
	case !r.anyKey:
		return isOnlyBack(r)
	}
	return slices.ContainsFunc(c.waysInto(q), func(b binding) bool {
		keys, _ := c.exchanges[b.Source].keysThrough(b)
		return slices.ContainsFunc(keys, func(key string) bool { return isOnlyBack(route{exchange: r.exchange, key: key}) })
	})
}

func (c *check) checkRoutingKeyIsKept(q *queue, r route) {
	e := c.exchanges[r.exchange]
	if !r.anyKey || e == nil || !e.routesByKey() || c.exchanges[topology.ReturnExchange(q.Name)] != nil {
		return
	}
	// The queue's name may do as well: if it is the only key that messages arrive with, or if every binding takes it, as # does.
	missesSome := slices.ContainsFunc(e.bindings, func(b binding) bool { return !e.passes(b, q.Name) })
	if (!q.hasOtherKeys || !missesSome) && len(c.reachedBy(route{exchange: e.Name, key: q.Name, anyHeaders: true})) > 0 {
		return
	}
	c.report(Finding{
		Kind: RoutingKeyLost, Severity: Danger, Queue: q.Name,
		Cause: q.effective(keyDeadLetterExchange).String() + ", which routes by key, and no dead-letter-routing-key is set.",
		Cost: "A message that is back from a wait queue has this queue's name as its routing key. " +
			"If the broker then dead-letters it, it misses the queue for its first key, and may reach none.",
		Mend: "Set topology.keep-routing-key to true, and restart the service.",
	})
}
