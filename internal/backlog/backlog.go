// Package backlog holds the one type that the outbox and the metrics share, so that neither links the other.
package backlog

import "time"

// Backlog is documented as outbox.Backlog.
type Backlog struct {
	Messages, Stuck int
	Oldest          time.Duration
}
