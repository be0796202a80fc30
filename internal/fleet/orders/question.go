package orders

import (
	"errors"
	"time"
)

const (
	// AnnounceEvery is how often a replica writes to the roster.
	AnnounceEvery = 15 * time.Second
	// RosterAge is how far back an operator reads it. It outlasts the heartbeats after which a broker drops a frozen replica.
	RosterAge = 3 * time.Minute
)

// Question asks a replica for its status, after it has carried out the order if there is one.
type Question struct {
	// ID is where the answer goes. A replica that gets a question twice answers once.
	ID    string `json:"id"`
	Order *Order `json:"order,omitempty"`
}

// Type implements [transport.Message].
func (Question) Type() string { return "spillway.question.v1" }

// Validate is called by [transport.Decode].
func (q Question) Validate() error {
	if err := CheckID(q.ID); err != nil || q.Order == nil {
		return err
	}
	return q.Order.Validate()
}

// Answer is a replica's answer to a Question. R is fleet.Replica, whose package imports this one.
type Answer[R any] struct {
	Instance string `json:"instance"`
	Replica  R      `json:"replica"`
	// Obeyed says that the question's order is in force there. For ParkProbe it says that there was a probe.
	Obeyed bool `json:"obeyed,omitempty"`
	// Hindrance says why the replica cannot carry out the order, if that is so.
	Hindrance string `json:"hindrance,omitempty"`
	// Consumers counts the replica's consumers on each queue.
	Consumers map[string]int `json:"consumers,omitempty"`
}

// Type implements [transport.Message].
func (Answer[R]) Type() string { return "spillway.answer.v1" }

// Validate is called by [transport.Decode].
func (a Answer[R]) Validate() error { return CheckID(a.Instance) }

// Announcement is an entry of the roster, and a stored format.
type Announcement struct {
	Service  string   `json:"service"`
	Instance string   `json:"instance"`
	Host     string   `json:"host"`
	Version  string   `json:"version"`
	Queues   []string `json:"queues"`
	// InboxError is why the broker refuses the replica its inbox, and At when the replica said so.
	InboxError string    `json:"inbox_error,omitempty"`
	At         time.Time `json:"at,omitzero"`
}

// LacksInbox reports whether the replica is still running, to go by its announcement, and has no inbox.
func (a Announcement) LacksInbox(now time.Time) bool {
	return a.InboxError != "" && now.Sub(a.At) < 2*AnnounceEvery
}

// Type implements [transport.Message].
func (Announcement) Type() string { return "spillway.announcement.v1" }

// Validate is called by [transport.Decode].
func (a Announcement) Validate() error { return CheckID(a.Instance) }

// CheckID refuses the ID of a question or a replica that would make no routing key.
func CheckID(id string) error {
	if id == "" || len(id) > 200 {
		return errors.New("its ID is not 1 to 200 bytes long")
	}
	return nil
}
