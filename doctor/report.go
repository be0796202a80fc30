package doctor

import (
	"fmt"
	"slices"
)

// Report is the result of a [Check].
type Report struct {
	// VirtualHost is the one that was checked.
	VirtualHost string `json:"virtual_host"`
	// Queues counts the work, wait, side and parking queues that were checked.
	Queues int `json:"queues"`
	// Findings has the gravest first. It is empty on a sound broker.
	Findings []Finding `json:"findings"`
	// WaitQueues names the wait queues that were checked, which an AMQP client has no way to list.
	WaitQueues []string `json:"-"`
}

// Err returns nil unless a finding is a [Danger] or [Unknown]. The error describes the gravest, and counts the rest.
func (r Report) Err() error {
	grave := slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Severity == Warning })
	switch len(grave) {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("%s", grave[0])
	}
	return fmt.Errorf("%s (and %d more)", grave[0], len(grave)-1)
}

// Changes returns the changes of all findings, each once, for [Fix].
func (r Report) Changes() []Change {
	var changes []Change
	// By value, because a report that was read back from JSON shares no pointers.
	seen := map[string]bool{}
	for _, finding := range r.Findings {
		if key := asJSON(finding.Change); finding.Change != nil && !seen[key] {
			seen[key] = true
			changes = append(changes, *finding.Change)
		}
	}
	return changes
}

// Finding is one fault of one queue. Its texts are for people, and may be reworded in any release.
type Finding struct {
	Kind     Kind     `json:"kind"`
	Severity Severity `json:"severity"`
	// Queue is the name as the broker has it, so escape it for display. It is empty for the virtual host as a whole.
	Queue string `json:"queue"`
	// Cause says what is wrong, such as which key of which policy.
	Cause string `json:"cause"`
	// Cost says what would happen to messages.
	Cost string `json:"cost"`
	// Mend says what to do.
	Mend string `json:"mend"`
	// Change is the mend in a form for [Fix], or nil if it takes a person. Findings can share one.
	Change *Change `json:"change,omitempty"`
}

// String returns the finding on one line, for a log.
func (f Finding) String() string {
	subject := "virtual host"
	if f.Queue != "" {
		subject = fmt.Sprintf("queue %q", f.Queue)
	}
	return fmt.Sprintf("%s: %s: %s %s %s", f.Severity, subject, f.Cause, f.Cost, f.Mend)
}

// Severity says how grave a finding is.
type Severity string

const (
	// Danger can lose, strand or reorder messages.
	Danger Severity = "danger"
	// Unknown could not be checked, and so may hide a Danger.
	Unknown Severity = "unknown"
	// Warning is worth a look, but does not fail the check.
	Warning Severity = "warning"
)

// Kind says what sort of fault a finding is. Later releases may add more.
type Kind string

const (
	// QueueExpires means that the broker deletes the queue, with its messages.
	QueueExpires Kind = "queue-expires"
	// MessagesExpire means that a time to live removes parked or suspect messages, cuts a wait short, or trims the list of held keys.
	MessagesExpire Kind = "messages-expire"
	// LengthLimit means that a full wait, side or parking queue drops or refuses messages.
	LengthLimit Kind = "length-limit"
	// AtMostOnce means that a wait queue drops a message that its work queue cannot take.
	AtMostOnce Kind = "at-most-once"
	// DeliveryLimit means that looking at a wait, side or parking queue can use up its messages' deliveries.
	DeliveryLimit Kind = "delivery-limit"
	// MissingQueue means that a parking queue, or a queue that Config names, does not exist.
	MissingQueue Kind = "missing-queue"
	// MissingExchange means that an exchange on a message's way does not exist.
	MissingExchange Kind = "missing-exchange"
	// MissingBinding means that an exchange on a message's way does not lead to the queue.
	MissingBinding Kind = "missing-binding"
	// NoDeadLetterRoute means that a work queue has nowhere to put what the broker removes from it.
	NoDeadLetterRoute Kind = "no-dead-letter-route"
	// PolicyOutranked means that a work queue's arguments override the dead-letter route of its policy.
	PolicyOutranked Kind = "policy-outranked"
	// RoutingKeyLost means that a retried message no longer has the routing key that its dead-letter exchange needs.
	RoutingKeyLost Kind = "routing-key-lost"
	// Stranded means that a wait queue holds messages whose wait is over, or that messages wait behind a held key although hold-keys is off.
	Stranded Kind = "stranded"
	// NoWorkQueue means that the work queue of a wait or side queue does not exist.
	NoWorkQueue Kind = "no-work-queue"
	// NoConsumer means that a work queue or a partition has messages and no consumer.
	NoConsumer Kind = "no-consumer"
	// OutOfOrder means that several consumers share a queue that is ordered by key.
	OutOfOrder Kind = "out-of-order"
	// ReturnsDelayed means that the broker's own delayed retry reorders an ordered queue, or hides messages that were looked at.
	ReturnsDelayed Kind = "returns-delayed"
	// QueueLimit means that the virtual host may have no more queues.
	QueueLimit Kind = "queue-limit"
	// NotChecked means that the broker did not say what the check needs to know.
	NotChecked Kind = "not-checked"
)
