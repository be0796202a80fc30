package doctor

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/topology"
)

// namesPerPolicy keeps a pattern well below the size that the broker can compile.
const namesPerPolicy = 50

// purpose is what a policy is added for, and part of its name.
type purpose string

const (
	// shield keeps a harmful policy off wait, side and parking queues, including those that are declared later.
	shield purpose = "shield"
	// raiseLimit is a shield that also sets a delivery limit. The broker would not apply it to a classic queue.
	raiseLimit purpose = "delivery-limit"
	deadLetter purpose = "dead-letter"
	// keepOrder only turns the broker's delayed retry off.
	keepOrder purpose = "order"
)

// policyKey is equal for queues that can share a policy. The broker matches every
// queue anew for each policy that is added, so one for each queue would not scale.
type policyKey struct {
	purpose   purpose
	outranked *policy
	route     route
	// disablesDelay is set where a queue's own argument asks for the broker's delayed retry, and a policy has to override that.
	// dropsDelay leaves out the outranked policy's keys for it.
	disablesDelay, dropsDelay bool
	// batch counts the policies of one kind that name their queues.
	batch int
}

type wantedPolicy struct {
	policyKey
	queues []string
	// change is shared with the findings, and filled in by planPolicies.
	change *Change
	policy *policy
}

// wantShield returns the change that frees h from the harmful keys of its policy.
func (c *check) wantShield(h holder) *Change {
	policyLimit := h.setting(keyDeliveryLimit, fromPolicy)
	keepsLimit := h.setting(keyDeliveryLimit, fromArgument).isSet() || policyLimit.isSet() && !c.withinReach(policyLimit)
	if h.Type == topology.Quorum && c.hasDefaultDeliveryLimit() && !keepsLimit {
		return c.want(policyKey{purpose: raiseLimit, outranked: h.policy}, h.queue)
	}
	return c.want(policyKey{purpose: shield, outranked: h.policy}, h.queue)
}

// wantDeadLetterRoute returns the change that points q at the settings' dead-letter queue.
func (c *check) wantDeadLetterRoute(q *queue) *Change {
	d := expand(c.config.Settings.Topology.DeadLetter, q.Name)
	return c.want(policyKey{purpose: deadLetter, outranked: q.policy, route: route{exchange: d.Exchange, key: d.RoutingKey}}, q)
}

// want returns the change that gives q a new policy. Whatever that is for, it also ends a harmful delay.
func (c *check) want(key policyKey, q *queue) *Change {
	if w := c.wantedFor[q.Name]; w != nil {
		return w.change
	}
	_, isHolder := c.holders[q.Name]
	_, isDelayed := c.harmfulDelay(q)
	key.dropsDelay = isHolder || isDelayed
	key.disablesDelay = (isDelayed || isHolder && c.version.atLeast(4, 3)) && q.setting(keyDelayedRetryType, fromArgument).isSet()
	for ; ; key.batch++ {
		w := c.wanted[key]
		switch {
		case w == nil:
			w = &wantedPolicy{policyKey: key, change: new(Change)}
			c.wanted[key] = w
		case !w.coversLaterQueues() && len(w.queues) == namesPerPolicy:
			continue
		}
		w.queues, c.wantedFor[q.Name] = append(w.queues, q.Name), w
		return w.change
	}
}

func (w *wantedPolicy) coversLaterQueues() bool {
	return w.purpose == shield && w.outranked != nil && !w.disablesDelay
}

func (w *wantedPolicy) priority() float64 {
	outranked := 0.0
	if w.outranked != nil {
		outranked = math.Floor(w.outranked.Priority)
	}
	if w.purpose == raiseLimit || w.disablesDelay {
		// Above the shield for the same policy, which may match these queues too.
		return outranked + 2
	}
	return outranked + 1
}

func (w *wantedPolicy) applyTo() string {
	if w.outranked == nil || w.outranked.ApplyTo == "all" {
		return "queues"
	}
	return w.outranked.ApplyTo
}

// planPolicies writes the policies that the findings want.
func (c *check) planPolicies() {
	// A queue wants one policy at most, so the first queue's name gives an order.
	wanted := inOrder(byName(slices.Collect(maps.Values(c.wanted)), func(w *wantedPolicy) string { return w.queues[0] }))

	// mended is the policy that each queue will have, once all have been added.
	mended := map[string]*policy{}
	for name, q := range c.queues {
		mended[name] = q.policy
	}
	taken := maps.Clone(c.policies)
	for _, w := range wanted {
		p := &policy{Name: w.freeName(taken), ApplyTo: w.applyTo(), Priority: w.priority(), Definition: c.definition(w)}
		w.policy, taken[p.Name] = p, p
		for _, name := range w.queues {
			mended[name] = p
		}
	}
	shields := newShieldPatterns(c.virtualHost, c.config, mended)
	for _, w := range wanted {
		p, pattern := w.policy, "^"+anyOf(w.queues)+"$"
		if w.coversLaterQueues() {
			pattern = shields.pattern(p, w.outranked)
		}
		w.change.Policy = &Policy{Name: p.Name, Pattern: pattern, ApplyTo: p.ApplyTo, Priority: int(p.Priority), Definition: p.Definition}
	}
}

func (w *wantedPolicy) freeName(taken map[string]*policy) string {
	base := "spillway-" + string(w.purpose)
	if w.outranked != nil {
		base += "-" + w.outranked.Name
	}
	name := base
	for n := 2; taken[name] != nil; n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

// definition starts from that of the outranked policy, because only one policy applies to a queue.
func (c *check) definition(w *wantedPolicy) map[string]any {
	definition := map[string]any{}
	if w.outranked != nil {
		maps.Copy(definition, w.outranked.Definition)
	}
	maps.DeleteFunc(definition, func(key string, _ any) bool {
		return c.version.refuses(key) || w.dropsDelay && slices.Contains([]string{keyDelayedRetryType, keyDelayedRetryMin, keyDelayedRetryMax}, key)
	})
	// The broker refuses a policy with no key.
	if w.disablesDelay || w.purpose == keepOrder {
		definition[keyDelayedRetryType] = noDelayedRetry
	}
	if w.purpose == deadLetter {
		definition[keyDeadLetterExchange], definition[keyDeadLetterRoutingKey] = w.route.exchange, w.route.key
	}
	if w.purpose == deadLetter || w.purpose == keepOrder {
		return definition
	}

	for _, key := range []string{keyExpires, keyMessageTTL, keyMaxLength, keyMaxLengthBytes} {
		delete(definition, key)
	}
	if c.withinReach(setting{value: definition[keyDeliveryLimit]}) {
		delete(definition, keyDeliveryLimit)
	}
	if w.purpose == raiseLimit {
		definition[keyDeliveryLimit] = math.MaxInt32
	}
	definition[keyOverflow] = rejectPublish
	return definition
}

func anyOf(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = regexp.QuoteMeta(name)
	}
	return "(?:" + strings.Join(quoted, "|") + ")"
}
