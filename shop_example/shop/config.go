package shop

import (
	"database/sql"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/preset"
)

// customerKey is the metadata by which the outbox and the ledger keep events in order.
const customerKey = "customer"

// Config is the same for every replica.
type Config struct {
	BrokerURL                  string
	LedgerQueue, DeadlineQueue string
	Settings                   preset.Settings

	// DB is SQLite, which needs no server and has one writer at a time. On PostgreSQL or MySQL, handlers run side by side.
	DB     *sql.DB
	Bank   Bank
	Logger watermill.LoggerAdapter
}

// NewConfig returns the queues and settings of a shop with this name. The caller fills in the rest.
func NewConfig(name string) Config {
	c := Config{LedgerQueue: name + ".ledger", DeadlineQueue: name + ".deadlines", Settings: preset.DefaultSettings()}
	c.Settings.Queues = map[string]preset.QueueSettings{c.LedgerQueue: {
		OrderBy:     customerKey, // A customer's events are booked one at a time, in order.
		HoldKeys:    100,         // While one is parked, that customer's later events wait.
		Partitions:  6,           // The replicas share out the customers.
		Concurrency: 4,
	}}
	c.Settings.Fleet.Service = name
	c.Settings.PoisonRecoverer = preset.Republish // Everything that fails is parked in one queue.
	return c
}
