package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/topology"
)

// policy is a [Policy] or an operator policy as the broker has it, where a priority can be a fraction.
type policy struct {
	Name       string         `json:"name"`
	Pattern    string         `json:"pattern"`
	ApplyTo    string         `json:"apply-to"`
	Priority   float64        `json:"priority"`
	Definition map[string]any `json:"definition"`
}

// findPolicies finds the policy that applies to q, and the operator policies that may.
func (h *virtualHost) findPolicies(q *queue) (err error) {
	q.policy, q.operatorPolicies = h.policies[q.PolicyName], []*policy{h.operatorPolicies[q.OperatorPolicyName]}
	if q.policy == nil && q.PolicyName != "" || q.operatorPolicies[0] == nil && q.OperatorPolicyName != "" {
		return errors.New("its policy was deleted during the check")
	}
	if q.EffectivePolicy == nil && q.State == "down" {
		return errors.New("the broker leaves them out for a queue whose node is down or still starting")
	}
	if q.EffectivePolicy == nil {
		q.operatorPolicies, err = h.matchOperatorPolicies(q)
	}
	return err
}

// matchOperatorPolicies is for the versions that tell their choice only in statistics, which lag. It returns each
// policy that the broker may have chosen, and nil among them if it may have chosen none. A tie is broken in no stated order.
func (h *virtualHost) matchOperatorPolicies(q *queue) (candidates []*policy, _ error) {
	var certain *policy
	for _, p := range highestFirst(h.operatorPolicies) {
		if certain != nil && p.Priority < certain.Priority {
			break
		}
		if !p.maySuit(q.Type, h.version) {
			continue
		}
		matches, err := h.patterns.match(p.Pattern, q.Name)
		if err != nil {
			return []*policy{nil}, fmt.Errorf("the pattern of operator policy %q cannot be evaluated: %w", p.Name, err)
		}
		if matches {
			candidates = append(candidates, p)
		}
		if matches && p.isBeyondDoubt(q.Type, h.version) {
			certain = p
		}
	}
	if certain == nil {
		candidates = append(candidates, nil)
	}
	return candidates, nil
}

func highestFirst(policies map[string]*policy) []*policy {
	return slices.SortedStableFunc(slices.Values(inOrder(policies)), func(a, b *policy) int { return cmp.Compare(b.Priority, a.Priority) })
}

var (
	// unsupportedKeys make the broker pass over a whole policy, for a type of queue. Classic queues and streams have only those of operator policies here.
	unsupportedKeys = map[string][]string{
		topology.Classic: {keyDeliveryLimit},
		topology.Quorum: slices.Concat(mirroringKeys, []string{
			"queue-mode", "max-priority", "queue-master-locator", "ha-promote-on-shutdown", "ha-promote-on-failure", "ha-sync-batch-size",
			"max-age", "stream-max-segment-size-bytes", "initial-cluster-size",
		}),
		stream: slices.Concat(mirroringKeys, inMemoryKeys,
			[]string{keyDeliveryLimit, keyExpires, keyMessageTTL, keyMaxLength, keyOverflow, keyTargetGroupSize}),
	}
	mirroringKeys = []string{"ha-mode", "ha-params", "ha-sync-mode"}
	inMemoryKeys  = []string{"max-in-memory-length", "max-in-memory-bytes"}
	// quorumKeys became unsupported for classic queues in the course of RabbitMQ 3.12.
	quorumKeys = append([]string{keyTargetGroupSize}, inMemoryKeys...)
	// operatorKeys are all whose effect on the broker's choice is known. A plugin or a release can add more.
	operatorKeys = append([]string{keyMaxLengthBytes, "queue-version"}, unsupportedKeys[stream]...)
)

// maySuit is false if the broker passes over p for this type of queue, whatever its pattern.
func (p *policy) maySuit(queueType string, v version) bool {
	targets := []string{"all", "queues", queueType + "_queues", queueType + "s"}
	return slices.Contains(targets, p.ApplyTo) && !p.hasAny(unsupportedKeys[queueType]) &&
		(queueType != topology.Classic || !v.atLeast(3, 13) || !p.hasAny(quorumKeys))
}

// isBeyondDoubt reports whether an operator policy that may suit this type of queue is known to.
func (p *policy) isBeyondDoubt(queueType string, v version) bool {
	for key := range p.Definition {
		if !slices.Contains(operatorKeys, key) {
			return false
		}
	}
	return queueType != topology.Classic || v != version{3, 12} || !p.hasAny(quorumKeys)
}

func (p *policy) hasAny(keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return p.Definition[key] != nil })
}

// refuses reports whether a new policy may not have a key that one from before an upgrade still has.
func (v version) refuses(key string) bool {
	return v.atLeast(4, 0) && strings.HasPrefix(key, "ha-") || v.atLeast(4, 3) && key == "queue-master-locator"
}
