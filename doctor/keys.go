package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/topology"
)

const keyMaxAge = "max-age"

// keyHolder recognises a list of held keys, the queue of a held key, and a partition.
func keyHolder(q *queue) (holder, bool) {
	if work, isList := strings.CutSuffix(q.Name, topology.KeyLogSuffix); isList && q.Type == stream &&
		q.setting(keyMaxLengthBytes, fromArgument).number() == topology.KeyLogBytes {
		return holder{q, keyList, work}, true
	}
	work, isForwarded := topology.WorkOfForwarded(q.Name)
	if strings.HasPrefix(q.Name, work+".part.") {
		return holder{q, partition, work}, isForwarded && q.hasSingleActiveConsumer()
	}
	return holder{q, heldQueue, work}, isForwarded && q.Type == topology.Quorum
}

// countsReplicas reports whether q is the empty queue by whose consumers the replicas share out partitions.
func (l *layout) countsReplicas(q *queue) bool {
	work, ok := strings.CutSuffix(q.Name, topology.ReplicasSuffix)
	return ok && l.work[work] != nil
}

func (c *check) holdsKeys(work string) bool {
	return cmp.Or(c.config.Settings.Queues[work].HoldKeys, c.config.Settings.HoldKeys) > 0
}

// checkKeyList takes the place of the checks for queues, whose limits mean other things to a stream.
func (c *check) checkKeyList(h holder) {
	for _, s := range h.limits(keyMaxAge, keyMaxLengthBytes) {
		if s.key == keyMaxLengthBytes && s.number() >= topology.KeyLogBytes {
			continue
		}
		f := Finding{
			Kind: MessagesExpire, Severity: Danger, Queue: h.Name, Cause: s.String() + ".",
			Cost: "The broker trims the list of held keys and partitions sooner than Spillway writes it anew. Keys then go on out of order, and messages are stranded.",
			Mend: "Delete the stream while the service runs, which declares and writes it again.",
		}
		if s.policy != nil {
			f.Mend = fmt.Sprintf("Narrow the pattern of %q, so that it leaves this stream out.", s.policy.Name)
		}
		c.report(f)
	}
	// A list that serves no partitions is there for held keys.
	if c.holdsKeys(h.work) || c.queues[h.work+topology.ReplicasSuffix] == nil {
		c.checkFutureHeldQueues(h.work)
	}
}

// checkFutureHeldQueues judges the policies that the queue of a held key will get, since there may be none just now.
func (c *check) checkFutureHeldQueues(work string) {
	future := topology.NewPlan(topology.Config{}, topology.Work{Queue: work}).Held(keyhash.Digest(""))
	q := &queue{Name: future.Queue, Type: topology.Quorum, Durable: true, Arguments: asManagementShows(future.Arguments)}
	q.operatorPolicies, _ = c.matchOperatorPolicies(q) // A pattern that cannot be evaluated is reported for the queues that exist.
	first := len(c.findings)
	for _, q.policy = range c.candidatePolicies(q) {
		if c.checkHolder(holder{q, heldQueue, work}); len(c.findings) > first {
			break
		}
	}
	for i := range c.findings[first:] {
		c.findings[first+i].Queue = topology.HeldName(work, "*")
	}
}

// candidatePolicies returns each policy that the broker may give a queue that does not exist yet, and nil among them if it may give none.
func (c *check) candidatePolicies(q *queue) (candidates []*policy) {
	var certain *policy
	for _, p := range highestFirst(c.policies) {
		if certain != nil && p.Priority < certain.Priority {
			return candidates
		}
		matches, err := c.patterns.match(p.Pattern, q.Name)
		if !p.maySuit(q.Type, c.version) || err == nil && !matches {
			continue
		}
		if candidates = append(candidates, p); err == nil {
			certain = p
		}
	}
	if certain == nil {
		return append(candidates, nil)
	}
	return candidates
}

func asManagementShows(arguments map[string]any) (shown map[string]any) {
	decoder := json.NewDecoder(strings.NewReader(asJSON(arguments)))
	decoder.UseNumber()
	_ = decoder.Decode(&shown) // It was encoded just now.
	return shown
}

// hasRole reports whether the named queue is a holder with one of these roles.
func (c *check) hasRole(name string, roles ...role) bool {
	h, isHolder := c.holders[name]
	return isHolder && slices.Contains(roles, h.role)
}

// checkStillHeld only warns without an order-by, since the settings may then not be the service's.
func (c *check) checkStillHeld(h holder, n *count) {
	work := c.queues[h.work]
	if work == nil || c.holdsKeys(h.work) || *n.Total == 0 {
		return
	}
	f := Finding{
		Kind: Stranded, Severity: Danger, Queue: h.Name,
		Cause: fmt.Sprintf("It holds %s behind a held key, and the settings have hold-keys off.", counted(*n.Total, "message")),
		Cost:  "They are safe, but they wait until the key is released.",
		Mend:  fmt.Sprintf("Keep hold-keys on until spillway keys shows none for %q: replay, drop or release each.", h.work),
	}
	if !c.isOrdered(work) {
		f.Severity, f.Cost = Warning, "If these are the service's settings, it has no order-by either, and will never take them."
	}
	c.report(f)
}
