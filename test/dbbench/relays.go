package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	watermillsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/sqlstore"
	"github.com/spillway/spillway/outbox"
)

// relay is one way to get messages from a table to the broker.
type relay struct {
	store func(ctx context.Context, tx *sql.Tx, messages []*message.Message) error
	// run returns when ctx ends.
	run func(ctx context.Context, to message.Publisher) error
}

// newRelay makes a relay with nothing to send.
type newRelay func(ctx context.Context, db *sql.DB) (relay, error)

func byOutbox(orderBy string) newRelay {
	return func(ctx context.Context, db *sql.DB) (relay, error) {
		if _, err := db.ExecContext(ctx, "DROP TABLE IF EXISTS spillway_outbox"); err != nil {
			return relay{}, err
		}
		return openOutbox(ctx, db, outbox.Config{Dialect: outbox.Postgres, OrderBy: orderBy})
	}
}

// besideScheduled fills its table once, and keeps it.
func besideScheduled(ctx context.Context, db *sql.DB) (relay, error) {
	r, err := openOutbox(ctx, db, outbox.Config{Dialect: outbox.Postgres, Table: "scheduled"})
	if err == nil {
		_, err = db.ExecContext(ctx, `INSERT INTO scheduled (state, topic, uuid, due_at, wake_at, metadata)
			SELECT 'scheduled', 'orders', int8send(n), at, at, 'null'
			FROM generate_series(1::bigint, 1000000) n, LATERAL (SELECT now() + (86400 + n) * interval '1 second' AS at) times
			WHERE NOT EXISTS (SELECT FROM scheduled)`)
	}
	if err == nil {
		// Autovacuum would do it during another's run. The statistics then know of no ready row, which is the hard case.
		_, err = db.ExecContext(ctx, "VACUUM ANALYZE scheduled")
	}
	return r, err
}

func openOutbox(ctx context.Context, db *sql.DB, config outbox.Config) (relay, error) {
	box, err := outbox.New(ctx, db, config)
	return relay{
		store: func(_ context.Context, tx *sql.Tx, messages []*message.Message) error {
			return box.Publisher(tx).Publish(queue, messages...)
		},
		run: box.Relay,
	}, err
}

// byHand locks 500 rows, publishes them in one call, and deletes them, all in one transaction.
func byHand(ctx context.Context, db *sql.DB) (relay, error) {
	_, err := db.ExecContext(ctx, `DROP TABLE IF EXISTS by_hand;
		CREATE TABLE by_hand (id bigserial PRIMARY KEY, uuid text NOT NULL, metadata bytea NOT NULL, payload bytea NOT NULL)`)
	return relay{store: storeByHand, run: func(ctx context.Context, to message.Publisher) error {
		for ctx.Err() == nil {
			err := sqlstore.Transact(ctx, db, sql.LevelDefault, func(tx *sql.Tx) error { return relayByHand(ctx, tx, to) })
			if err != nil && ctx.Err() == nil {
				return err
			}
		}
		return nil
	}}, err
}

func storeByHand(ctx context.Context, tx *sql.Tx, messages []*message.Message) error {
	var uuids []string
	var metadata, payloads [][]byte
	for _, msg := range messages {
		encoded, err := json.Marshal(msg.Metadata)
		if err != nil {
			return err
		}
		uuids, metadata, payloads = append(uuids, msg.UUID), append(metadata, encoded), append(payloads, msg.Payload)
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO by_hand (uuid, metadata, payload) SELECT * FROM unnest($1::text[], $2::bytea[], $3::bytea[])`,
		uuids, metadata, payloads)
	return err
}

func relayByHand(ctx context.Context, tx *sql.Tx, to message.Publisher) error {
	var ids []int64
	var messages []*message.Message
	err := sqlstore.Query(ctx, tx, func(rows *sql.Rows) error {
		var id int64
		var metadata []byte
		msg := message.NewMessage("", nil)
		err := rows.Scan(&id, &msg.UUID, &metadata, (*[]byte)(&msg.Payload))
		ids, messages = append(ids, id), append(messages, msg)
		return errors.Join(err, json.Unmarshal(metadata, &msg.Metadata))
	}, `SELECT id, uuid, metadata, payload FROM by_hand ORDER BY id LIMIT 500 FOR UPDATE SKIP LOCKED`)
	if err == nil {
		err = to.Publish(queue, messages...)
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, `DELETE FROM by_hand WHERE id = ANY ($1)`, ids)
	}
	return err
}

// byForwarder is Watermill's Forwarder on watermill-sql, both with their defaults.
func byForwarder(ctx context.Context, db *sql.DB) (relay, error) {
	const topic = "forwarded"
	if _, err := db.ExecContext(ctx, "DROP TABLE IF EXISTS watermill_"+topic+", watermill_offsets_"+topic); err != nil {
		return relay{}, err
	}
	schema, logger := watermillsql.DefaultPostgreSQLSchema{}, watermill.NopLogger{}
	subscriber, err := watermillsql.NewSubscriber(watermillsql.BeginnerFromStdSQL(db),
		watermillsql.SubscriberConfig{SchemaAdapter: schema, OffsetsAdapter: watermillsql.DefaultPostgreSQLOffsetsAdapter{}}, logger)
	if err != nil {
		return relay{}, err
	}
	return relay{
		store: func(_ context.Context, tx *sql.Tx, messages []*message.Message) error {
			publisher, err := watermillsql.NewPublisher(watermillsql.TxFromStdSQL(tx), watermillsql.PublisherConfig{SchemaAdapter: schema}, logger)
			if err != nil {
				return err
			}
			return forwarder.NewPublisher(publisher, forwarder.PublisherConfig{ForwarderTopic: topic}).Publish(queue, messages...)
		},
		run: func(ctx context.Context, to message.Publisher) error {
			f, err := forwarder.NewForwarder(subscriber, to, logger, forwarder.Config{ForwarderTopic: topic, CloseTimeout: time.Second})
			if err != nil {
				return err
			}
			return f.Run(ctx)
		},
	}, subscriber.SubscribeInitialize(topic)
}
