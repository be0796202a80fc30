package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spillway/spillway/internal/broker"
)

// virtualHost is how one is set up. All of it comes from the broker's own
// records, and none from its statistics, which lag and can be turned off.
type virtualHost struct {
	version   version
	queues    map[string]*queue
	exchanges map[string]*exchange
	policies  map[string]*policy
	// operatorPolicies apply on top of policies, and no policy outranks them.
	operatorPolicies map[string]*policy
	limits           []limit
	patterns         patterns
}

type queue struct {
	Name       string         `json:"name"`
	Type       string         `json:"type"`
	State      string         `json:"state"`
	Durable    bool           `json:"durable"`
	AutoDelete bool           `json:"auto_delete"`
	Exclusive  bool           `json:"exclusive"`
	Arguments  map[string]any `json:"arguments"`

	PolicyName         string `json:"policy"`
	OperatorPolicyName string `json:"operator_policy"`
	// EffectivePolicy is present in the versions that also give OperatorPolicyName.
	EffectivePolicy json.RawMessage `json:"effective_policy_definition"`

	policy *policy
	// operatorPolicies has the one that applies, which is nil if none does. Where that cannot be known, it has each that may.
	operatorPolicies []*policy
	// policyErr says why those two may be wrong.
	policyErr error
	// hasOtherKeys is set if messages can arrive with another routing key than the queue's name.
	hasOtherKeys bool
	bindings     []binding
}

type exchange struct {
	Name       string         `json:"name"`
	Type       string         `json:"type"`
	Arguments  map[string]any `json:"arguments"`
	PolicyName string         `json:"policy"`

	bindings []binding
}

type binding struct {
	Source          string         `json:"source"`
	RoutingKey      string         `json:"routing_key"`
	Destination     string         `json:"destination"`
	DestinationType string         `json:"destination_type"`
	Arguments       map[string]any `json:"arguments"`
}

// The API can page, but it gathers every queue anew for each page, and skips one when another is deleted meanwhile.
// One answer with few columns is both quicker and whole.
const queueColumns = "?disable_stats=true&columns=name,type,state,durable,auto_delete,exclusive,arguments," +
	"policy,operator_policy,effective_policy_definition"

func readVirtualHost(ctx context.Context, api *management) (*virtualHost, error) {
	version, err := readVersion(ctx, api)
	if err != nil {
		return nil, err
	}
	var (
		queues                     []*queue
		exchanges                  []*exchange
		bindings                   []binding
		policies, operatorPolicies []*policy
		limits                     []limit
	)
	// Queues come first: one that is declared meanwhile is then left out, and does not seem to lack its binding.
	for _, list := range []struct {
		path string
		into any
	}{
		{api.path("queues") + queueColumns, &queues},
		{api.path("exchanges") + "?disable_stats=true", &exchanges},
		{api.path("bindings"), &bindings},
		{api.path("policies"), &policies},
		{api.path("operator-policies"), &operatorPolicies},
		{api.path("vhost-limits"), &limits},
	} {
		if err := api.get(ctx, list.path, list.into); errors.Is(err, errNotFound) {
			return nil, virtualHostNotFound(api, version)
		} else if err != nil {
			return nil, err
		}
	}

	h := &virtualHost{
		version:          version,
		limits:           limits,
		queues:           byName(queues, func(q *queue) string { return q.Name }),
		exchanges:        byName(exchanges, func(e *exchange) string { return e.Name }),
		policies:         byName(policies, func(p *policy) string { return p.Name }),
		operatorPolicies: byName(operatorPolicies, func(p *policy) string { return p.Name }),
		patterns:         patterns{},
	}
	for _, b := range bindings {
		h.addBinding(b)
	}
	for _, q := range queues {
		q.policyErr = h.findPolicies(q)
	}
	return h, nil
}

func (h *virtualHost) addBinding(b binding) {
	source := h.exchanges[b.Source]
	if source == nil {
		return
	}
	source.bindings = append(source.bindings, b)
	if q := h.queues[b.Destination]; q != nil && b.DestinationType == "queue" {
		q.hasOtherKeys = q.hasOtherKeys || !source.routesByKey() || b.RoutingKey != q.Name
		q.bindings = append(q.bindings, b)
	}
}

// virtualHostNotFound names two causes from RabbitMQ 4.3 on, which hides a virtual host from a user with no permissions in it.
func virtualHostNotFound(api *management, v version) error {
	missing := fmt.Errorf("the broker at %s has no virtual host %q", api.address, api.virtualHost)
	if !v.atLeast(4, 3) {
		return missing
	}
	return broker.Mark(fmt.Errorf("%w, or user %q has no permissions in virtual host %q", missing, api.user, api.virtualHost), ErrAccessRefused)
}

func byName[T any](list []T, name func(T) string) map[string]T {
	named := make(map[string]T, len(list))
	for _, each := range list {
		named[name(each)] = each
	}
	return named
}

// inOrder returns a map's values in the order of their names, so that two checks give the same report.
func inOrder[T any](named map[string]T) []T {
	values := make([]T, 0, len(named))
	for _, name := range slices.Sorted(maps.Keys(named)) {
		values = append(values, named[name])
	}
	return values
}
