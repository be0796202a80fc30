package doctor

import (
	"fmt"
	"math"

	"github.com/spillway/spillway/internal/topology"
)

const noDelayedRetry = "disabled"

// isOrdered reports whether the settings order a work queue by key.
func (c *check) isOrdered(q *queue) bool {
	return c.work[q.Name] != nil && (c.config.Settings.OrderBy != "" || c.config.Settings.Queues[q.Name].OrderBy != "")
}

// looksOrdered reports whether a work queue has the delivery limit that Spillway gives an ordered quorum queue.
// That is the only sign where the settings are not given, or the key comes from a function.
func (c *check) looksOrdered(q *queue) bool {
	return c.work[q.Name] != nil && q.setting(keyDeliveryLimit, fromArgument).number() == math.MaxInt32
}

func (q *queue) hasSingleActiveConsumer() bool {
	return q.Arguments["x-single-active-consumer"] == true
}

// needsOneConsumer reports whether it falls to the service to keep a second consumer off q.
func (c *check) needsOneConsumer(q *queue) bool {
	return (c.isOrdered(q) || c.looksOrdered(q)) && !q.hasSingleActiveConsumer()
}

func (c *check) checkOneConsumer(q *queue, n *count) {
	if !c.needsOneConsumer(q) || n.live == nil || n.live.Consumers < 2 {
		return
	}
	f := Finding{
		Kind: OutOfOrder, Severity: Danger, Queue: q.Name,
		Cause: fmt.Sprintf("It is ordered by key, and has %d consumers.", n.live.Consumers),
		Cost:  "The broker deals one key's messages to all of them, so those are handled out of order.",
		Mend:  "Set partitions, which gives each key to one replica at a time. With partitions: 1, the other replicas stand by.",
	}
	if !c.isOrdered(q) {
		f.Severity = Warning
		f.Cause = fmt.Sprintf("It is declared as a queue that is ordered by key, and has %d consumers.", n.live.Consumers)
	}
	c.report(f)
}

// checkBrokersDelay finds where the broker's own delayed retry does harm.
func (c *check) checkBrokersDelay() {
	for _, q := range c.queuesInScope() {
		delay, harms := c.harmfulDelay(q)
		if !harms {
			continue
		}
		f := Finding{
			Kind: ReturnsDelayed, Severity: Danger, Queue: q.Name, Cause: delay.String() + ".",
			Cost: "The broker holds back what a restart returns, and later messages overtake it.",
			Mend: "Add a policy for this queue that turns the broker's delayed retry off.",
		}
		h, isHolder := c.holders[q.Name]
		if isHolder {
			f.Cost = "The broker hides each message for a while after a look at it, so list, replay and the console miss it."
		}
		if _, isForwarded := topology.WorkOfForwarded(q.Name); isForwarded {
			f.Cost = "The broker hides what a restart returns. Later messages overtake it, and Spillway may take the queue for empty and delete it."
		}
		switch {
		case delay.source == fromOperatorPolicy:
			f.Mend = askTheOperator(delay)
		case isHolder:
			f.Change = c.wantShield(h)
		default:
			f.Change = c.want(policyKey{purpose: keepOrder, outranked: q.policy}, q)
		}
		c.report(f)
	}
}

// harmfulDelay returns the setting by which RabbitMQ 4.3 holds back returned messages, in a queue where they must come back at once.
func (c *check) harmfulDelay(q *queue) (_ setting, harms bool) {
	if !c.version.atLeast(4, 3) || q.Type != topology.Quorum {
		return setting{}, false
	}
	_, isHolder := c.holders[q.Name]
	delay := q.effective(keyDelayedRetryType)
	isOn := delay.isSet() && delay.text() != noDelayedRetry && len(q.limits(keyDelayedRetryMin)) > 0
	return delay, isOn && (isHolder || c.isOrdered(q) || c.looksOrdered(q) || q.hasSingleActiveConsumer())
}
