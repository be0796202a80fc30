package doctor

import "fmt"

// limit is one entry of the broker's list of a virtual host's limits.
type limit struct {
	Value struct {
		// MaxQueues is nil or negative where there is no limit.
		MaxQueues *float64 `json:"max-queues"`
	} `json:"value"`
}

func (c *check) checkQueueLimit() {
	for _, l := range c.limits {
		if most := l.Value.MaxQueues; most != nil && *most >= 0 && float64(len(c.queues)) >= *most {
			c.report(Finding{
				Kind: QueueLimit, Severity: Danger,
				Cause: fmt.Sprintf("It has %s, and its max-queues is %.0f.", counted(len(c.queues), "queue"), *most),
				Cost: "The broker refuses a queue that is declared when it is first needed, such as a wait queue. " +
					"Messages that should wait there are parked, and a service that needs a new queue does not start.",
				Mend: "Delete the queues that are not used, or raise the limit (rabbitmqctl set_vhost_limits).",
			})
		}
	}
}
