package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/test/testdb"
)

const (
	bodySize   = 256
	runTimeout = 3 * time.Minute
)

// servers is the broker and the database that all runs share.
type servers struct {
	node     *testbroker.Node
	broker   *amqp091.Connection
	postgres *testdb.Server
	dsn      string
	db       *sql.DB
	once     *inbox.Inbox
	versions string
}

func (s *servers) start() error {
	if err := s.startDatabase(); err != nil {
		return err
	}
	nodes, err := testbroker.StartCluster(1)
	if err != nil {
		return err
	}
	s.node = nodes[0]
	if s.broker, err = amqp091.Dial(s.node.URL()); err != nil {
		return err
	}
	var postgresVersion string
	err = s.db.QueryRow("SHOW server_version").Scan(&postgresVersion)
	s.versions = fmt.Sprintf("PostgreSQL %s, RabbitMQ %s", postgresVersion, s.broker.Properties["version"])
	return err
}

func (s *servers) startDatabase() (err error) {
	if s.postgres, err = testdb.Start(testdb.Postgres); err != nil {
		return err
	}
	database, err := s.postgres.NewDatabase()
	if err != nil {
		return err
	}
	if s.db, err = sql.Open(database.Driver, database.DSN); err != nil {
		return err
	}
	s.dsn = database.DSN
	s.db.SetMaxIdleConns(32)
	if _, err := s.db.Exec(createCharges); err != nil {
		return err
	}
	s.once, err = inbox.New(context.Background(), s.db, inbox.Config{Dialect: inbox.Postgres})
	return err
}

// remove ends whichever servers have started. Their connections end with the command.
func (s *servers) remove() {
	if s.node != nil {
		s.node.Remove()
	}
	if s.postgres != nil {
		s.postgres.Remove()
	}
}

func newMessages(ctx context.Context, count int) []*message.Message {
	messages := make([]*message.Message, count)
	for i := range messages {
		messages[i] = message.NewMessageWithContext(ctx, watermill.NewUUID(), make([]byte, bodySize))
	}
	return messages
}

// handling times a handler that inserts a row for each message, on empty tables.
func handling(feed feed, concurrency int, handler newHandler) measure {
	return func(ctx context.Context, s *servers, count int) (result, error) {
		if _, err := s.db.ExecContext(ctx, "TRUNCATE charges, spillway_inbox"); err != nil {
			return result{}, err
		}
		took, err := feed(ctx, s, newMessages(ctx, count), concurrency, handler(s.db, s.once))
		if err != nil {
			return result{}, err
		}

		// The database has the last word on whether the work was done.
		var rows, distinct int
		if err := s.db.QueryRowContext(ctx, "SELECT count(*), count(DISTINCT message_id) FROM charges").Scan(&rows, &distinct); err != nil {
			return result{}, err
		}
		if rows != count || distinct != count {
			return result{}, fmt.Errorf("%d messages left %d rows, of which %d differ", count, rows, distinct)
		}
		return result{rate: float64(count) / took.Seconds()}, nil
	}
}
