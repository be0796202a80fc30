// Package view puts a fleet's status and log into words, for the command and the console. It escapes nothing.
package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/readable"
)

// Queue is a queue on all of its replicas together.
type Queue struct {
	// The rates and the calls are sums, and Oldest is the oldest anywhere.
	fleet.Queue
	Services []string
	// States counts the replicas in each state, the gravest first.
	States []StateCount
}

// StateCount is how many replicas have a queue in one state.
type StateCount struct {
	State fleet.State
	Count int
}

func (c StateCount) String() string { return fmt.Sprintf("%d %s", c.Count, c.State) }

var gravestFirst = []fleet.State{fleet.Stuck, fleet.Unknown, fleet.Down, fleet.InOutage, fleet.Paused, fleet.Running, fleet.Standby}

// Queues returns each queue that has a replica or an order, by name.
func Queues(status fleet.Status) []Queue {
	byName := map[string]*Queue{}
	named := func(name string) *Queue {
		if byName[name] == nil {
			byName[name] = &Queue{Queue: fleet.Queue{Queue: name}}
		}
		return byName[name]
	}
	for _, o := range status.Orders {
		switch q := named(o.Queue); o.Action {
		case orders.Pause:
			q.Pause = &o
		case orders.Limit:
			q.Limit = &o
		}
	}
	for _, r := range status.Replicas {
		for _, q := range r.Queues {
			named(q.Queue).add(r.Service, q)
		}
	}
	var queues []Queue
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		q := byName[name]
		slices.SortFunc(q.States, func(a, b StateCount) int {
			return slices.Index(gravestFirst, a.State) - slices.Index(gravestFirst, b.State)
		})
		queues = append(queues, *q)
	}
	return queues
}

func (all *Queue) add(service string, q fleet.Queue) {
	// Every replica counts the held keys of the whole queue.
	if q.HeldKeys > all.HeldKeys {
		all.HeldKeys, all.HeldSince = q.HeldKeys, q.HeldSince
	}
	if !slices.Contains(all.Services, service) {
		all.Services = append(all.Services, service)
	}
	if at := slices.IndexFunc(all.States, func(c StateCount) bool { return c.State == q.State }); at >= 0 {
		all.States[at].Count++
	} else {
		all.States = append(all.States, StateCount{q.State, 1})
	}
	all.Pause, all.Limit, all.Outage = cmp.Or(all.Pause, q.Pause), cmp.Or(all.Limit, q.Limit), cmp.Or(all.Outage, q.Outage)
	all.SuccessRate, all.FailureRate, all.Calls = all.SuccessRate+q.SuccessRate, all.FailureRate+q.FailureRate, all.Calls+q.Calls
	if q.Oldest != nil && (all.Oldest == nil || q.Oldest.Seconds > all.Oldest.Seconds) {
		all.Oldest = q.Oldest
	}
}

// Only returns the part of a status that is about one queue.
func Only(status fleet.Status, queue string) fleet.Status {
	only := fleet.Status{Replicas: []fleet.Replica{}}
	only.Orders = slices.DeleteFunc(slices.Clone(status.Orders), func(o fleet.Order) bool { return o.Queue != queue })
	for _, r := range status.Replicas {
		if r.Queues = slices.DeleteFunc(slices.Clone(r.Queues), func(q fleet.Queue) bool { return q.Queue != queue }); len(r.Queues) > 0 {
			only.Replicas = append(only.Replicas, r)
		}
	}
	return only
}

// Health is one word for a replica.
func Health(r fleet.Replica) string {
	switch {
	case r.Silent:
		return "silent"
	case r.Healthy:
		return "healthy"
	}
	return "unhealthy"
}

// Rate has two digits, or more before the point.
func Rate(perSecond float64) string {
	if perSecond == 0 || perSecond >= 10 {
		return strconv.FormatFloat(perSecond, 'f', 0, 64)
	}
	return strconv.FormatFloat(perSecond, 'g', 2, 64)
}

// Span is a length of time, as exact as a person needs it.
func Span(d time.Duration) string {
	switch d = max(d, 0); {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < 10*time.Minute:
		return d.Round(time.Second).String()
	case d < 48*time.Hour:
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

// Age is that of a call, or "" for nil.
func Age(call *fleet.Call) string {
	if call == nil {
		return ""
	}
	return Span(time.Duration(call.Seconds * float64(time.Second)))
}

// Order says who gave an order, when, until when and why.
func Order(o fleet.Order) string {
	words := fmt.Sprintf("by %s, %s ago", cmp.Or(o.By, "somebody"), Span(time.Since(o.At).Round(time.Second)))
	if o.Action == orders.Limit {
		words = "to " + strconv.FormatFloat(o.Rate, 'f', -1, 64) + "/s " + words
	}
	if !o.Until.IsZero() {
		words += ", for another " + Span(time.Until(o.Until))
	}
	if o.Reason != "" {
		words += ": " + o.Reason
	}
	return words
}

// Remarks returns what there is to say of a replica's queue, beyond its state and its numbers.
func Remarks(q fleet.Queue) (remarks []string) {
	if q.Oldest != nil {
		remarks = append(remarks, call(*q.Oldest))
	}
	if q.Outage != nil {
		remarks = append(remarks, "outage "+outage(*q.Outage))
	}
	if q.Partitions > 0 {
		remarks = append(remarks, fmt.Sprintf("%d of %s", q.Partitions, readable.Counted(q.OfPartitions, "partition")))
	}
	if q.HeldKeys > 0 {
		remarks = append(remarks, held(q))
	}
	if q.Pause != nil {
		remarks = append(remarks, "paused "+Order(*q.Pause))
	}
	if q.PausedInProcess {
		remarks = append(remarks, "paused "+inProcess)
	}
	// An idle replica's share of a limit is next to nothing, and says nothing.
	if q.RateLimit > 0 && q.SuccessRate+q.FailureRate > 0 {
		remarks = append(remarks, "at most "+Rate(q.RateLimit)+"/s here")
	}
	return remarks
}

const inProcess = "by the service's own call of Pause"

func call(c fleet.Call) string {
	return fmt.Sprintf("message %s has been %s for %s", cmp.Or(c.Message, "(no ID)"), c.Step, Age(&c))
}

func held(q fleet.Queue) string {
	return fmt.Sprintf("%s held, the oldest for %s", readable.Counted(q.HeldKeys, "key"), Span(time.Since(q.HeldSince)))
}

func outage(o fleet.Outage) string {
	return fmt.Sprintf("for %s, probe %s: %s", Span(time.Since(o.Since)), cmp.Or(o.Probe, "(no ID)"), o.Error)
}
