package view

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/readable"
)

// Count says what an entry's count is of.
func Count(e fleet.Entry) string {
	if slices.Contains([]string{orders.Pause, orders.Resume, orders.Limit, orders.ParkProbe}, e.Action) {
		return readable.Counted(e.Count, "replica")
	}
	return readable.Counted(e.Count, "message")
}

// Selection says which messages were asked for. It leaves out a text that was sought in bodies, which would be a part of one.
func Selection(s errorqueue.Selection) string {
	var parts []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	add(len(s.IDs)+len(s.Exactly) > 0, "%s", readable.Some(slices.Concat(s.IDs, s.Exactly)))
	add(s.Match != "", "error has %q", s.Match)
	add(s.Body != "", "body has a text")
	add(s.Search != "", "message has a text")
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		add(true, "header %s=%s", name, s.Headers[name])
	}
	add(s.Origin != "", "origin %s", s.Origin)
	add(s.Handler != "", "handler %s", s.Handler)
	add(s.Kind != "", "kind %s", s.Kind)
	add(!s.FailedBefore.IsZero(), "failed before %s", s.FailedBefore.UTC().Format(time.RFC3339))
	add(!s.FailedAfter.IsZero(), "failed after %s", s.FailedAfter.UTC().Format(time.RFC3339))
	add(s.Limit > 0, "first %d", s.Limit)
	add(len(parts) == 0 && s.All, "all")
	return strings.Join(parts, ", ")
}

// Outcome says in sentences what an order has done. The order's error says the rest.
func Outcome(r fleet.Result) []string {
	o, on := r.Order, readable.Counted(len(r.Obeyed), "replica")
	var sentence string
	switch {
	case o.Action == orders.Pause:
		sentence = fmt.Sprintf("Paused %s on %s", o.Queue, on)
	case o.Action == orders.Resume:
		sentence = fmt.Sprintf("Resumed %s on %s", o.Queue, on)
	case o.Action == orders.ParkProbe:
		sentence = fmt.Sprintf("The probe of %s is tried now on %s, and parked if it fails", o.Queue, on)
	case o.Rate == 0:
		sentence = fmt.Sprintf("Ended the limit of %s on %s", o.Queue, on)
	default:
		sentence = fmt.Sprintf("Limited %s to %s calls a second in all, on %s", o.Queue, strconv.FormatFloat(o.Rate, 'f', -1, 64), on)
	}
	if !o.Until.IsZero() {
		sentence += ", until " + o.Until.UTC().Format(time.DateTime) + " UTC"
	}
	sentences := []string{sentence + "."}
	if r.Replaced != nil {
		verb := "ends"
		if o.Action == orders.Pause || o.Rate > 0 {
			verb = "replaces"
		}
		sentences = append(sentences, fmt.Sprintf("That %s the %s %s.", verb, r.Replaced.Action, Order(*r.Replaced)))
	}

	var calls, pausedInProcess, outages int
	for _, replica := range Only(fleet.Status{Replicas: r.Obeyed}, o.Queue).Replicas {
		q := replica.Queues[0]
		if calls += q.Calls; q.PausedInProcess {
			pausedInProcess++
		}
		if q.Outage != nil {
			outages++
		}
	}
	if o.Action == orders.Pause && calls > 0 {
		sentences = append(sentences, fmt.Sprintf("Still running: %s.", readable.Counted(calls, "call")))
	}
	if o.Action == orders.Resume && pausedInProcess > 0 {
		sentences = append(sentences, fmt.Sprintf("It is still paused on %s, %s.", readable.Counted(pausedInProcess, "replica"), inProcess))
	}
	if o.Action == orders.Resume && outages > 0 {
		sentences = append(sentences, fmt.Sprintf("It is in an outage on %s, until a probe succeeds.", readable.Counted(outages, "replica")))
	}
	return sentences
}

// Advice says what holds for those that have not obeyed an order.
func Advice(r fleet.Result) string {
	var advice []string
	if r.Order.Action != orders.ParkProbe {
		advice = append(advice, "The order is stored, and a replica obeys it as soon as it can read it.")
	}
	if r.Outsiders > 0 {
		advice = append(advice, "No order reaches a process without the setting fleet.service.")
	}
	return strings.Join(advice, " ")
}
