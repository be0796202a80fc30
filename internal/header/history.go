package header

import (
	"encoding/json"
	"time"

	"github.com/spillway/spillway/internal/text"
)

// HistoryName is the header that records a message's replays. It holds JSON as text,
// because Watermill's default marshaler refuses a header of any other type.
const HistoryName = prefix + "history"

// The history travels in the message's frame, so its size is bounded.
const (
	maxReplays    = 10
	maxActor      = 128
	maxFirstError = 512
)

// History is what a message records of its life before its latest failure.
type History struct {
	// Count and Edited cover every replay, and Replays only the latest, oldest first.
	Count   int          `json:"count"`
	Edited  bool         `json:"edited,omitempty"`
	First   FirstFailure `json:"first_failure,omitzero"`
	Replays []Replay     `json:"replays"`
}

// FirstFailure is why a message was parked before its first replay.
type FirstFailure struct {
	At      time.Time `json:"at,omitzero"`
	Queue   string    `json:"queue,omitempty"`
	Handler string    `json:"handler,omitempty"`
	Kind    string    `json:"kind,omitempty"`
	Error   string    `json:"error,omitempty"`
}

// Replay is one return of a message from a parking queue.
type Replay struct {
	At     time.Time `json:"at"`
	By     string    `json:"by,omitempty"`
	Edited bool      `json:"edited,omitempty"`
}

// ReadHistory returns the zero History if the header is missing or malformed.
func ReadHistory(headers map[string]any) History {
	value := String(headers[HistoryName])
	if value == "" {
		return History{}
	}
	var h History
	if json.Unmarshal([]byte(value), &h) != nil {
		return History{}
	}
	h.Count = max(Count(h.Count), len(h.Replays))
	h.Replays = latest(h.Replays)
	return h
}

// AddReplay records in headers that the message is replayed after the given failure.
func AddReplay(headers map[string]any, failure Failure, replay Replay) {
	h := ReadHistory(headers)
	if h.Count == 0 {
		h.First = FirstFailure{
			At:      failure.FirstAt,
			Queue:   text.Line(failure.Queue, maxName),
			Handler: text.Line(failure.Handler, maxName),
			Kind:    text.Line(failure.Kind, maxName),
			Error:   text.Block(failure.Error, maxFirstError),
		}
		if h.First.At.IsZero() {
			h.First.At = failure.LastAt
		}
		// An AMQP timestamp can name a year that JSON's times cannot.
		if _, err := h.First.At.MarshalText(); err != nil {
			h.First.At = time.Time{}
		}
	}
	replay.At, replay.By = replay.At.UTC(), text.Line(replay.By, maxActor)
	h.Count++
	h.Edited = h.Edited || replay.Edited
	h.Replays = latest(append(h.Replays, replay))
	if encoded, err := json.Marshal(h); err == nil {
		headers[HistoryName] = string(encoded)
	}
}

func latest(replays []Replay) []Replay { return replays[max(0, len(replays)-maxReplays):] }
