package errorqueue

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

// History is what happened to a message before its latest failure. It is zero for one that was never replayed.
// It travels in a header, which any publisher can write, so it is no audit log.
type History struct {
	// Count is how often the message has been replayed.
	Count int
	// Edited says whether any replay changed the body.
	Edited bool
	// FirstFailure is why it was parked before its first replay.
	FirstFailure FirstFailure
	// Replays holds the last ten replays, oldest first.
	Replays []Replay
}

// FirstFailure is the failure that first parked a message. Its fields are as in Message.
type FirstFailure struct {
	At                    time.Time
	Origin, Handler, Kind string
	// Error is cut to 512 bytes.
	Error string
}

// Replay is an entry in a History.
type Replay struct {
	// At is in UTC.
	At time.Time
	// By is from ReplayOptions.
	By string
	// Edited says whether this replay changed the body.
	Edited bool
}

func readHistory(headers amqp.Table) History {
	stored := header.ReadHistory(headers)
	first := stored.First
	history := History{
		Count:        stored.Count,
		Edited:       stored.Edited,
		FirstFailure: FirstFailure{At: first.At.UTC(), Origin: first.Queue, Handler: first.Handler, Kind: first.Kind, Error: first.Error},
	}
	for _, replay := range stored.Replays {
		history.Replays = append(history.Replays, Replay{At: replay.At.UTC(), By: replay.By, Edited: replay.Edited})
	}
	return history
}
