package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/health"
)

// Outbox stores messages in a table, and relays them to a publisher. It is safe for concurrent use.
type Outbox struct {
	table   *table
	orderBy string
	logger  watermill.LoggerAdapter

	// lastStored and stored are written by Publish, and tell a relay that a commit is near.
	lastStored atomic.Pointer[time.Time]
	stored     chan struct{}

	relays health.Registry
}

// New creates the tables if they are missing, and checks that they work. ctx bounds only that. It needs no broker.
func New(ctx context.Context, db *sql.DB, config Config) (*Outbox, error) {
	if db == nil {
		return nil, errors.New("outbox: the database is nil")
	}
	if err := config.table().Validate("outbox"); err != nil {
		return nil, err
	}
	t := newTable(db, config.table())
	if err := t.Prepare(ctx, db, schemaOf(t.Table), config.SkipCreate, t.check); err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	box := &Outbox{table: t, orderBy: config.OrderBy, logger: config.Logger, stored: make(chan struct{}, 1)}
	box.lastStored.Store(new(time.Time))
	return box, nil
}

// Health returns an error while a message is stuck or has waited for over a minute, while the relay
// cannot use the database or the broker, and if [Outbox.Relay] is not running in this process. It does not wait.
//
// The health of a preset includes that of a relay on its publisher.
func (o *Outbox) Health() error {
	err := o.relays.Err()
	if errors.Is(err, health.ErrIdle) {
		return errors.New("outbox: Relay is not running")
	}
	return err
}
