package doctor

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/dlclark/regexp2/v2"

	"github.com/spillway/spillway/internal/topology"
)

// findPolicies finds the one policy and the one operator policy that apply to q.
func (h *virtualHost) findPolicies(q *queue) (err error) {
	q.policy, q.operatorPolicy = h.policies[q.PolicyName], h.operatorPolicies[q.OperatorPolicyName]
	if q.policy == nil && q.PolicyName != "" || q.operatorPolicy == nil && q.OperatorPolicyName != "" {
		return errors.New("its policy was deleted during the check")
	}
	if q.EffectivePolicy == nil {
		q.operatorPolicy, err = h.matchOperatorPolicy(q)
	}
	return err
}

// matchOperatorPolicy chooses as the broker does, for the versions that tell their choice only in statistics.
func (h *virtualHost) matchOperatorPolicy(q *queue) (chosen *Policy, err error) {
	for _, p := range inOrder(h.operatorPolicies) {
		if !p.suits(q.Type) {
			continue
		}
		matches, err := h.patterns.match(p.Pattern, q.Name)
		if err != nil {
			return nil, fmt.Errorf("the pattern of operator policy %q cannot be evaluated: %w", p.Name, err)
		}
		if matches && (chosen == nil || p.Priority >= chosen.Priority) {
			chosen = p
		}
	}
	return chosen, nil
}

// unsupportedKeys make the broker pass over a whole policy, for a type of queue. These are the ones that an operator policy can have.
var unsupportedKeys = map[string][]string{
	topology.Classic: {keyDeliveryLimit},
	topology.Quorum:  {"ha-mode", "ha-params", "ha-sync-mode"},
	stream:           {keyDeliveryLimit, keyExpires, keyMessageTTL, keyMaxLength},
}

func (p *Policy) suits(queueType string) bool {
	targets := []string{"all", "queues", queueType + "_queues", queueType + "s"}
	return slices.Contains(targets, p.ApplyTo) &&
		!slices.ContainsFunc(unsupportedKeys[queueType], func(key string) bool { return p.Definition[key] != nil })
}

// patterns evaluates policies' patterns, and compiles each once.
type patterns map[string]func(name string) (bool, error)

func (p patterns) match(pattern, name string) (bool, error) {
	if p[pattern] == nil {
		p[pattern] = compile(pattern)
	}
	return p[pattern](name)
}

// compile prefers Go's engine, which takes linear time. But the broker's
// is Perl's kind, and operators do write lookaheads, such as ^(?!amq\.).
func compile(pattern string) func(name string) (bool, error) {
	if linear, err := regexp.Compile(pattern); err == nil {
		return func(name string) (bool, error) { return linear.MatchString(name), nil }
	}
	backtracking, err := regexp2.Compile(pattern, regexp2.RE2)
	if err == nil {
		backtracking.MatchTimeout = time.Second
	}
	return func(name string) (matches bool, _ error) {
		// The first error stands, or each of a thousand queues would wait out the timeout.
		if err == nil {
			matches, err = backtracking.MatchString(name)
		}
		return matches, err
	}
}
