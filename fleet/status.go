package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/text"
)

// Status is a fleet at one moment.
type Status struct {
	// Replicas is sorted by service and instance.
	Replicas []Replica `json:"replicas"`
	// Orders has the pauses and limits that stand, also those of queues that no replica has now.
	Orders []Order `json:"orders"`
}

// Replica is one preset in one process.
type Replica struct {
	// Service and Version are from its settings.
	Service string `json:"service"`
	Version string `json:"version"`
	// Instance is unique, and is also in the replica's consumer tags and client properties.
	Instance  string    `json:"instance"`
	Host      string    `json:"host"`
	StartedAt time.Time `json:"started_at,omitzero"`

	// Silent is set if the replica is connected to the broker and did not answer. Its queues are then those that it last announced.
	Silent bool `json:"silent,omitempty"`
	// Healthy is set if Preset.Health returns nil. Otherwise HealthError is that error.
	Healthy     bool   `json:"healthy"`
	HealthError string `json:"health_error,omitempty"`
	// FleetError says which part of the fleet the replica cannot reach, if any.
	FleetError string `json:"fleet_error,omitempty"`

	// Queues has an entry for each queue that it consumes.
	Queues []Queue `json:"queues"`
}

// State is what a replica does with a queue. Later releases may add more.
type State string

// Where several states apply, a queue has the first of these.
const (
	// Unknown is the state of a silent replica's queues.
	Unknown State = "unknown"
	// Stuck has had a message in one step, such as a call of the handler, for a minute or more.
	Stuck State = "stuck"
	// Paused starts no call, because of an order or of Preset.Pause.
	Paused State = "paused"
	// InOutage only probes, because the handler's dependency is down.
	InOutage State = "outage"
	// Down has no consumer, and keeps trying. The replica's health says why.
	Down State = "down"
	// Standby waits to take over from the queue's one active consumer.
	Standby State = "standby"
	// Running handles the messages that come.
	Running State = "running"
)

// Queue is what one replica does with a queue, in all its subscriptions to that.
type Queue struct {
	Queue string `json:"queue"`
	// Handler is the router handler's name. It is empty until the first message has come.
	Handler string `json:"handler,omitempty"`
	State   State  `json:"state"`

	// Pause and Limit are the orders that the replica obeys for this queue, or nil.
	Pause *Order `json:"pause,omitempty"`
	Limit *Order `json:"limit,omitempty"`
	// PausedInProcess is set after Preset.Pause. Only Preset.Resume ends that.
	PausedInProcess bool `json:"paused_in_process,omitempty"`
	// Outage is nil unless the handler's dependency is down.
	Outage *Outage `json:"outage,omitempty"`

	// SuccessRate and FailureRate are the handler's calls a second, over the last ten seconds.
	SuccessRate float64 `json:"success_rate"`
	FailureRate float64 `json:"failure_rate"`
	// RateLimit is the most calls a second in this replica, or 0 for no limit. Of a fleet's limit, it is the replica's present share.
	RateLimit float64 `json:"rate_limit,omitempty"`

	// Calls counts the messages that are with the handler.
	Calls int `json:"calls"`
	// Oldest is the call that has run longest, or nil.
	Oldest *Call `json:"oldest,omitempty"`

	// Partitions is the replica's share, of OfPartitions in all. Both are 0 if it has none.
	Partitions   int `json:"partitions,omitempty"`
	OfPartitions int `json:"of_partitions,omitempty"`
	// HeldKeys counts the keys that wait for a parked or delayed message, in the whole queue and not only in this replica.
	// HeldSince is when the oldest was first held.
	HeldKeys  int       `json:"held_keys,omitempty"`
	HeldSince time.Time `json:"held_since,omitzero"`
}

// Outage describes a handler's outage.
type Outage struct {
	Since     time.Time `json:"since"`
	NextProbe time.Time `json:"next_probe,omitzero"`
	// Probe is the UUID of the message that last failed, and Error its error.
	Probe string `json:"probe"`
	Error string `json:"error"`
}

// Call is a message that a replica is working on.
type Call struct {
	// Message is its UUID.
	Message string `json:"message"`
	// Step is "running" while the handler has it. Other steps, such as "awaiting a verdict", are words for people.
	Step string `json:"step"`
	// Seconds is how long it has been in that step.
	Seconds float64 `json:"seconds"`
}

// Status asks every replica. It returns as soon as all have answered, and lists those that have not as Silent.
// Where no service has ever joined, there are no replicas and no error.
func (c *Client) Status(ctx context.Context) (Status, error) {
	replies, err := c.ask(ctx, nil, cmp.Or(c.wait, statusWait))
	if err != nil {
		return Status{}, err
	}
	status := Status{Replicas: make([]Replica, len(replies))}
	for i, r := range replies {
		status.Replicas[i] = r.Replica
	}
	if status.Orders, err = c.Orders(ctx); err != nil {
		status.Orders = []Order{}
		c.warn(fmt.Errorf("the stored orders are left out: %w", err))
	}
	return status, ctx.Err()
}

// Knows returns nil if a replica has the queue or an order stands for it. Otherwise its error is an [ErrUnknownQueue] that suggests the nearest name.
func (s Status) Knows(queue string) error {
	var known []string
	for _, o := range s.Orders {
		known = append(known, o.Queue)
	}
	for _, r := range s.Replicas {
		for _, q := range r.Queues {
			known = append(known, text.Cut(q.Queue, orders.MaxName))
		}
	}
	if slices.Contains(known, queue) {
		return nil
	}
	if len(known) == 0 {
		return fmt.Errorf("%w: %q; no service with the setting fleet.service is consuming", ErrUnknownQueue, text.Refused(queue))
	}
	typed := strings.ToLower(text.Cut(queue, orders.MaxName))
	distance := func(name string) int { return levenshtein.ComputeDistance(typed, strings.ToLower(name)) }
	slices.Sort(known)
	nearest := slices.MinFunc(slices.Compact(known), func(a, b string) int { return distance(a) - distance(b) })
	return fmt.Errorf("%w: %q; did you mean %q?", ErrUnknownQueue, text.Refused(queue), nearest)
}
