package doctor

import (
	"fmt"

	"github.com/spillway/spillway/internal/topology"
)

const (
	// defaultDeliveryLimit is that of a quorum queue on RabbitMQ 4.
	defaultDeliveryLimit = 20
	// manyLooks is more than people and dashboards take at one message.
	manyLooks = 1_000_000
)

// checkRetention finds what can delete, trim or shorten the wait, side and parking queues.
func (c *check) checkRetention() {
	for _, h := range inOrder(c.holders) {
		if h.role == keyList {
			c.checkKeyList(h)
		} else {
			c.checkHolder(h)
		}
	}
}

func (c *check) checkHolder(h holder) {
	c.checkLifetime(h)
	c.checkMessageTTL(h)
	c.checkLength(h)
	if h.role == waitQueue {
		c.checkAtLeastOnce(h)
	}
	if h.Type == topology.Quorum {
		c.checkDeliveryLimit(h)
	}
}

func (c *check) checkLifetime(h holder) {
	for _, s := range h.limits(keyExpires) {
		c.reportSetting(h, s, QueueExpires, Danger,
			fmt.Sprintf("After %s with no consumer, the broker deletes the queue and its messages.", duration(s)))
	}
	lost := Finding{Kind: QueueExpires, Severity: Danger, Queue: h.Name, Mend: redeclare}
	switch {
	case h.AutoDelete || h.Exclusive:
		lost.Cause, lost.Cost = "It is an auto-delete or exclusive queue.", "The broker deletes it and its messages when its client leaves."
		c.report(lost)
	case !h.Durable:
		lost.Cause, lost.Cost = "It is not durable.", "It and its messages are gone when the broker restarts."
		c.report(lost)
	}
}

func (c *check) checkMessageTTL(h holder) {
	wait := h.setting(keyMessageTTL, fromArgument)
	for _, s := range h.limits(keyMessageTTL) {
		switch {
		case h.role != waitQueue:
			c.reportSetting(h, s, MessagesExpire, Danger, fmt.Sprintf("The broker removes each message after %s.", duration(s)))
		case s.number() < wait.number():
			c.reportSetting(h, s, MessagesExpire, Danger,
				fmt.Sprintf("A wait of %s ends after %s, so messages use up their attempts early.", duration(wait), duration(s)))
		}
	}
}

func (c *check) checkLength(h holder) {
	for _, s := range h.limits(keyMaxLength, keyMaxLengthBytes) {
		switch {
		case h.dropsHead():
			c.reportSetting(h, s, LengthLimit, Danger, "When the queue is full, the broker removes its oldest message for each new one.")
		case h.role == deadLetterQueue:
			c.reportSetting(h, s, LengthLimit, Danger, "When the queue is full, what the broker dead-letters to it is lost.")
		default:
			c.reportSetting(h, s, LengthLimit, Warning, "When the queue is full it refuses messages, which then hold up their work queue.")
		}
	}
}

func (c *check) checkAtLeastOnce(h holder) {
	const cost = "A message is lost if its work queue is missing or full when the wait ends."
	overflow := h.effective(keyOverflow)
	switch {
	case h.Type != topology.Quorum || h.effective(keyDeadLetterStrategy).text() != "at-least-once" || !overflow.isSet():
		c.report(Finding{
			Kind: AtMostOnce, Severity: Danger, Queue: h.Name,
			Cause: "It was not declared as a quorum queue with at-least-once dead-lettering.", Cost: cost, Mend: redeclare,
		})
	case h.dropsHead():
		c.reportSetting(h, overflow, AtMostOnce, Danger, "That turns at-least-once dead-lettering off. "+cost)
	}
}

func (c *check) checkDeliveryLimit(h holder) {
	severity, outcome := Danger, "removes it"
	if h.role == waitQueue {
		severity, outcome = Warning, "ends its wait"
	}
	cost := func(limit float64) string {
		return fmt.Sprintf("Each look at a message counts as a delivery, and look number %.0f %s.", max(limit, 0)+1, outcome)
	}

	for _, s := range h.limits(keyDeliveryLimit) {
		if c.withinReach(s) {
			c.reportSetting(h, s, DeliveryLimit, severity, cost(s.number()))
		}
	}
	if h.mayLack(keyDeliveryLimit) && c.hasDefaultDeliveryLimit() {
		c.report(Finding{
			Kind: DeliveryLimit, Severity: severity, Queue: h.Name,
			Cause:  fmt.Sprintf("It is a quorum queue with the default delivery limit of %d.", defaultDeliveryLimit),
			Cost:   cost(defaultDeliveryLimit),
			Mend:   "Add a policy that raises the limit.",
			Change: c.wantShield(h),
		})
	}
}

func (h *virtualHost) hasDefaultDeliveryLimit() bool { return h.version.atLeast(4, 0) }

// unlimited reports whether a delivery limit means none. RabbitMQ 3 takes a negative one literally.
func (h *virtualHost) unlimited(limit setting) bool {
	return limit.number() < 0 && h.hasDefaultDeliveryLimit()
}

func (h *virtualHost) withinReach(limit setting) bool {
	return limit.number() < manyLooks && !h.unlimited(limit)
}

const redeclare = "No policy can undo that. Move its messages out (spillway export), delete it, and let the service declare it again."

// reportSetting reports a harmful setting, with the mend that suits its source.
func (c *check) reportSetting(h holder, s setting, kind Kind, severity Severity, cost string) {
	f := Finding{Kind: kind, Severity: severity, Queue: h.Name, Cause: s.String() + ".", Cost: cost}
	switch s.source {
	case fromPolicy:
		f.Mend = fmt.Sprintf("Outrank it with a policy that lacks this value, or narrow the pattern of %q.", s.policy.Name)
		f.Change = c.wantShield(h)
	case fromOperatorPolicy:
		f.Mend = askTheOperator(s)
	case fromArgument:
		f.Mend = redeclare
	}

	// A limit that has to stay can at least be made to refuse messages, which a confirmed copy survives.
	overflow := h.effective(keyOverflow)
	canRefuse := !overflow.isSet() || overflow.source == fromPolicy
	if kind == LengthLimit && f.Change == nil && h.dropsHead() && canRefuse {
		f.Mend += " Until then, a policy with overflow reject-publish keeps the messages that are in it."
		f.Change = c.wantShield(h)
	}
	c.report(f)
}

func askTheOperator(s setting) string {
	mend := fmt.Sprintf("No policy outranks an operator policy. Ask the broker's operator to narrow the pattern of %q", s.policy.Name)
	if s.doubtful {
		mend += ", or to lower its priority"
	}
	return mend + "."
}
