package view

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spillway/spillway/fleet"
)

// Notice is something that a person should see first.
type Notice struct {
	// Kind is a word or two, such as "stuck".
	Kind string
	// Subject names the queue, the replicas or both, and Text says what the first of those replicas reports.
	Subject, Text string
	// IsFault is false for what somebody has decided.
	IsFault bool
}

// Notices returns what is wrong, the gravest first, and then what has been ordered.
// The replicas that have one kind of trouble with one queue share a notice, so a large fleet has few.
func Notices(status fleet.Status) []Notice {
	type topic struct {
		rank        int
		kind, queue string
	}
	type report struct {
		topic
		instances []string
		text      string
	}
	var reports []*report
	byTopic := map[topic]*report{}
	for _, r := range status.Replicas {
		add := func(applies bool, t topic, text func() string) {
			if !applies {
				return
			}
			if byTopic[t] == nil {
				byTopic[t] = &report{topic: t, text: text()}
				reports = append(reports, byTopic[t])
			}
			byTopic[t].instances = append(byTopic[t].instances, r.Instance)
		}
		add(r.Silent, topic{1, "silent", ""}, func() string { return "connected to the broker, and gave no answer" })
		add(!r.Silent && !r.Healthy, topic{2, "unhealthy", ""}, func() string { return r.HealthError })
		add(r.FleetError != "", topic{4, "out of touch", ""}, func() string { return r.FleetError })
		for _, q := range r.Queues {
			add(q.State == fleet.Stuck && q.Oldest != nil, topic{0, "stuck", q.Queue}, func() string { return call(*q.Oldest) })
			add(q.Outage != nil, topic{3, "outage", q.Queue}, func() string { return outage(*q.Outage) })
			add(q.PausedInProcess, topic{5, "paused", q.Queue}, func() string { return inProcess })
		}
	}
	slices.SortStableFunc(reports, func(a, b *report) int { return cmp.Or(a.rank-b.rank, cmp.Compare(a.queue, b.queue)) })

	var notices []Notice
	for _, r := range reports {
		subject := r.instances[0]
		if others := len(r.instances) - 1; others > 0 {
			subject += fmt.Sprintf(" and %d more", others)
		}
		if r.queue != "" {
			subject = r.queue + " on " + subject
		}
		notices = append(notices, Notice{r.kind, subject, r.text, r.kind != "paused"})
	}
	for _, q := range Queues(status) {
		if q.HeldKeys > 0 {
			notices = append(notices, Notice{Kind: "held", Subject: q.Queue.Queue, Text: held(q.Queue) + `: see "spillway keys"`, IsFault: true})
		}
		if q.Pause != nil {
			notices = append(notices, Notice{Kind: "paused", Subject: q.Queue.Queue, Text: Order(*q.Pause)})
		}
		if q.Limit != nil {
			notices = append(notices, Notice{Kind: "limited", Subject: q.Queue.Queue, Text: Order(*q.Limit)})
		}
	}
	return notices
}
