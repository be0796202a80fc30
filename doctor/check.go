package doctor

import (
	"cmp"
	"fmt"
	"slices"
)

// check is one run of [Check].
type check struct {
	*virtualHost
	layout
	config   Config
	findings []Finding
	// wanted are the policies that findings need. They can be written only once all are known.
	wanted map[policyKey]*wantedPolicy
	// wantedFor has them by queue, since only one policy applies to a queue.
	wantedFor map[string]*wantedPolicy
}

func newCheck(host *virtualHost, config Config) *check {
	return &check{
		virtualHost: host, layout: findLayout(host, config), config: config,
		wanted: map[policyKey]*wantedPolicy{}, wantedFor: map[string]*wantedPolicy{},
	}
}

func (c *check) report(f Finding) {
	f.Cause, f.Cost, f.Mend = printable(f.Cause), printable(f.Cost), printable(f.Mend)
	c.findings = append(c.findings, f)
}

func (c *check) reportUnknown(queue, cause, mend string) {
	c.report(Finding{
		Kind: NotChecked, Severity: Unknown, Queue: queue,
		Cause: cause, Cost: "A fault that loses or strands messages may have gone unseen.", Mend: mend,
	})
}

// checkCoverage reports what the other checks cannot judge, since their silence would pass for a clean bill.
func (c *check) checkCoverage() {
	inScope := c.queuesInScope()
	if len(inScope) == 0 && len(c.absent) == 0 {
		c.reportUnknown("", "It has none of Spillway's queues.",
			"Check the virtual host in the URL, give the service's settings if they rename the queues, or start the service once.")
	}
	for _, name := range c.absent {
		c.report(Finding{
			Kind: MissingQueue, Severity: Danger, Queue: name,
			Cause: "It was named for this check, and does not exist.",
			Cost:  "What is sent to it reaches no queue.",
			Mend:  "Check the name and the virtual host, or declare it.",
		})
	}
	for _, q := range inScope {
		if q.policyErr != nil {
			c.reportUnknown(q.Name, fmt.Sprintf("Its policies are not known: %s.", q.policyErr),
				"Check again, or see them with rabbitmqctl list_queues name effective_policy_definition.")
		}
	}
}

func (c *check) sortedFindings() []Finding {
	gravestFirst := []Severity{Danger, Unknown, Warning}
	// Never nil, which would be null in JSON.
	findings := append([]Finding{}, c.findings...)
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(slices.Index(gravestFirst, a.Severity)-slices.Index(gravestFirst, b.Severity), cmp.Compare(a.Queue, b.Queue))
	})
	return findings
}
