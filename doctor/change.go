package doctor

import (
	"encoding/json"
	"fmt"
)

// Change is something to add to the virtual host. One of its fields is set.
type Change struct {
	Policy  *Policy  `json:"policy,omitempty"`
	Binding *Binding `json:"binding,omitempty"`
}

// Policy is a RabbitMQ policy, with the JSON keys of a definitions file.
type Policy struct {
	Name       string         `json:"name"`
	Pattern    string         `json:"pattern"`
	ApplyTo    string         `json:"apply-to"`
	Priority   int            `json:"priority"`
	Definition map[string]any `json:"definition"`
}

// Binding binds a queue to an exchange.
type Binding struct {
	Exchange string `json:"exchange"`
	// ExchangeType is set if the exchange is missing too. It is then declared, as a durable one of this type.
	ExchangeType string `json:"exchange_type,omitempty"`
	RoutingKey   string `json:"routing_key"`
	Queue        string `json:"queue"`
}

// String says what [Fix] would do.
func (c Change) String() string {
	switch p, b := c.Policy, c.Binding; {
	case p != nil:
		definition, _ := json.Marshal(p.Definition)
		return fmt.Sprintf("add policy %q of priority %d, with %s, for queues that match %s", p.Name, p.Priority, definition, p.Pattern)
	case b == nil:
		return "change nothing"
	case b.ExchangeType != "":
		return fmt.Sprintf("declare %s exchange %q, and bind queue %q to it with key %q", b.ExchangeType, b.Exchange, b.Queue, b.RoutingKey)
	default:
		return fmt.Sprintf("bind queue %q to exchange %q with key %q", b.Queue, b.Exchange, b.RoutingKey)
	}
}
