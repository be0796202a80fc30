package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/spillway/spillway/internal/text"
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
		return printable(fmt.Sprintf("add policy %q of priority %d, with %s, for queues that match %s",
			p.Name, p.Priority, asJSON(p.Definition), p.Pattern))
	case b == nil:
		return "change nothing"
	case b.ExchangeType != "":
		return fmt.Sprintf("declare %s exchange %q, and bind queue %q to it with key %q", b.ExchangeType, b.Exchange, b.Queue, b.RoutingKey)
	default:
		return fmt.Sprintf("bind queue %q to exchange %q with key %q", b.Queue, b.Exchange, b.RoutingKey)
	}
}

func (c Change) apply(ctx context.Context, api *management) error {
	if c.Policy != nil {
		return c.Policy.add(ctx, api)
	}
	if c.Binding != nil {
		return c.Binding.add(ctx, api)
	}
	return nil
}

func (p *Policy) add(ctx context.Context, api *management) error {
	path := api.path("policies", p.Name)
	var existing policy
	switch err := api.get(ctx, path, &existing); {
	case errors.Is(err, errNotFound):
		return api.send(ctx, http.MethodPut, path, p)
	case err != nil:
		return err
	case asJSON(existing) != asJSON(p):
		return errors.New("another policy now has that name: check again")
	}
	return nil
}

func (b *Binding) add(ctx context.Context, api *management) error {
	if b.ExchangeType != "" {
		exchange := map[string]any{"type": b.ExchangeType, "durable": true}
		if err := api.send(ctx, http.MethodPut, api.path("exchanges", b.Exchange), exchange); err != nil {
			return err
		}
	}
	path := api.path("bindings", "e", b.Exchange, "q", b.Queue)
	return api.send(ctx, http.MethodPost, path, map[string]any{"routing_key": b.RoutingKey})
}

// asJSON is for values that came from JSON, and so can be written as JSON. It sorts a map's keys.
func asJSON(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

// printable escapes control characters, which any name on a broker may hold.
func printable(s string) string { return text.Line(s, 64<<10) }
