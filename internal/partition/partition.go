// Package partition spreads one work queue over replicas, and keeps each key's order.
//
// One replica at a time, the reader, holds the work queue's lock and moves each message to the partition of its key (reader.go).
// Only the reader changes the number of partitions, once the old ones are empty (layout.go). Every replica consumes its
// share of them (share.go). A partition has a single active consumer, so order never depends on the shares being right.
package partition

import (
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/topology"
)

// PollInterval is how often a replica asks the broker about the others. AMQP gives no notice when a consumer comes or goes.
const PollInterval = 500 * time.Millisecond

// Config is what the reader and the shares of one work queue need.
type Config struct {
	// Plan has the number of partitions that this replica's settings ask for. Log has the number in force.
	Plan *topology.Plan
	Log  *keylog.Log

	// Connection must not be one that publishes.
	Connection *broker.Connection
	Declarer   *topology.Declarer
	Mover      *mover.Mover
	Retry      backoff.Exponential
	Logger     watermill.LoggerAdapter
}
