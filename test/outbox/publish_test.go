package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/outbox"
	"github.com/spillway/spillway/preset"
)

var errDeclined = errors.New("declined")

func TestPublish(t *testing.T) {
	suite{
		"sends a message only if its transaction commits": func(f *fixture) {
			f.relay()
			tx := f.begin()
			require.NoError(f, f.box.Publisher(tx).Publish(f.queue, event("rolled back")))
			require.NoError(f, tx.Rollback())
			f.commit(f.queue, event("committed"))
			f.awaitRows(0)
			require.Equal(f, []string{"committed"}, f.take(f.queue, 1))
		},

		"keeps every byte, and the trace": func(f *fixture) {
			span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled})
			odd := message.NewMessageWithContext(trace.ContextWithSpanContext(f.Context(), span), "\xff\x00'uuid?", []byte{0, 0xfe, '"'})
			odd.Metadata = message.Metadata{"größe": "\x00\xff", "account": strings.Repeat("\xfe", 5000)}
			large := message.NewMessage("large", []byte(strings.Repeat("x", 1<<20)))
			f.commit(f.queue, odd, message.NewMessage("", nil), large)
			require.Len(f, odd.Metadata, 2, "the caller's message is not changed")

			f.relay()
			got := f.broker.Take(f.queue, 3)
			uuids := uuidsOf(got)
			require.Equal(f, odd.UUID, uuids[0])
			require.Equal(f, []byte(odd.Payload), got[0].Body)
			require.Equal(f, "\x00\xff", got[0].Headers["größe"])
			require.Equal(f, "00-01000000000000000000000000000000-0200000000000000-01", got[0].Headers["traceparent"])
			require.NotEmpty(f, uuids[1], "a message with no UUID gets one")
			require.Empty(f, got[1].Body)
			require.Equal(f, []byte(large.Payload), got[2].Body)
		},

		"refuses what no broker would take, and stores none of the call": func(f *fixture) {
			with := func(key, value string) *message.Message {
				msg := event("bad")
				msg.Metadata.Set(key, value)
				return msg
			}
			tx := f.begin()
			publisher := f.box.Publisher(tx)
			for cause, msg := range map[string]*message.Message{
				"its UUID is longer":       event(strings.Repeat("u", 256)),
				"is longer than 255 bytes": with(strings.Repeat("k", 256), ""),
				"its metadata takes":       with("note", strings.Repeat("v", 128<<10)),
				`the key "CC"`:             with("CC", "audit"),
				"not a time":               with(delay.DelayedUntilKey, "tomorrow"),
				"not a duration":           with(delay.DelayedForKey, "3 days"),
			} {
				err := publisher.Publish(f.queue, event("good"), msg)
				require.ErrorContains(f, err, cause)
				require.ErrorIs(f, err, preset.ErrRefused)
			}
			require.ErrorContains(f, publisher.Publish(strings.Repeat("t", 256), event("good")), "its topic is longer")
			require.ErrorContains(f, publisher.Publish(f.queue, nil), "a message is nil")
			require.NoError(f, tx.Commit())
			require.Zero(f, f.rows())

			require.ErrorIs(f, publisher.Publish(f.queue, event("late")), sql.ErrTxDone)
			require.ErrorContains(f, f.box.Publisher((*sql.Tx)(nil)).Publish(f.queue, event("good")), "the transaction is nil")
			require.ErrorContains(f, f.box.Publisher(f.db).Publish(f.queue, event("good")), "not a transaction")
		},

		"serves a CQRS bus, once, inside the inbox's transaction": func(f *fixture) {
			type OrderPlaced struct{ ID string }
			once, err := inbox.New(f.Context(), f.db, inbox.Config{Dialect: inbox.Dialect(f.kind.Dialect)})
			require.NoError(f, err)
			defer once.Close()
			f.relay()
			result := errDeclined
			h := once.Middleware(func(msg *message.Message) ([]*message.Message, error) {
				bus, err := cqrs.NewEventBusWithConfig(f.box.Publisher(inbox.Tx(msg.Context())), cqrs.EventBusConfig{
					GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return f.queue, nil },
					Marshaler:            cqrs.JSONMarshaler{},
				})
				require.NoError(f, err)
				require.NoError(f, bus.Publish(msg.Context(), OrderPlaced{"7"}))
				return nil, result
			})
			for _, result = range []error{errDeclined, nil, nil} {
				_, err := h(event("order"))
				require.ErrorIs(f, err, result)
			}
			f.awaitRows(0)
			require.JSONEq(f, `{"ID":"7"}`, string(f.broker.Take(f.queue, 1)[0].Body))
		},

		"takes a transaction of sqlx": inTransactionOf(func(f *fixture, work func(outbox.Tx) error) error {
			tx := sqlx.NewDb(f.db, f.database.Driver).MustBegin()
			if err := work(tx); err != nil {
				return errors.Join(err, tx.Rollback())
			}
			return tx.Commit()
		}),

		"takes a transaction of GORM": inTransactionOf(func(f *fixture, work func(outbox.Tx) error) error {
			// The dialector writes only GORM's own SQL, of which there is none here.
			orm, err := gorm.Open(postgres.New(postgres.Config{Conn: f.db}), &gorm.Config{PrepareStmt: f.kind.Server != nil})
			require.NoError(f, err)
			return orm.Transaction(func(tx *gorm.DB) error { return work(tx.Statement.ConnPool) })
		}),

		"takes a transaction of pgx": inTransactionOf(func(f *fixture, work func(outbox.Tx) error) error {
			if f.kind.Dialect != "postgres" {
				f.Skip("PostgreSQL only")
			}
			conn, err := pgx.Connect(f.Context(), f.database.DSN)
			require.NoError(f, err)
			defer conn.Close(context.Background())
			return pgx.BeginFunc(f.Context(), conn, func(tx pgx.Tx) error { return work(outbox.Pgx(tx)) })
		}),

		"works with pgx as it is set up for PgBouncer": func(f *fixture) {
			if f.kind.Dialect != "postgres" {
				f.Skip("PostgreSQL only")
			}
			for _, mode := range []string{"exec", "simple_protocol"} {
				database := f.database
				database.DSN += "&default_query_exec_mode=" + mode
				f.db = database.Open(f)
				f.box = f.open(f.db)
				f.commit(f.queue, event("a/1"), event("plain"))
				_, publisher := f.connect(f.broker.URL)
				stop := f.relayTo(f.box, publisher)
				require.Equal(f, []string{"a/1", "plain"}, f.take(f.queue, 2))
				stop()
			}
		},
	}.run(t)
}

// inTransactionOf takes a function that commits unless work fails.
func inTransactionOf(transact func(f *fixture, work func(outbox.Tx) error) error) func(*fixture) {
	return func(f *fixture) {
		require.ErrorIs(f, transact(f, func(tx outbox.Tx) error {
			return errors.Join(f.box.Publisher(tx).Publish(f.queue, event("rolled back")), errDeclined)
		}), errDeclined)
		require.NoError(f, transact(f, func(tx outbox.Tx) error {
			published := f.box.Publisher(tx).Publish(f.queue, event("committed"), event("cancelled"))
			found, err := f.box.Cancel(f.Context(), tx, "cancelled")
			require.True(f, found)
			return errors.Join(published, err)
		}))
		require.Equal(f, 1, f.rows())
		f.relay()
		require.Equal(f, []string{"committed"}, f.take(f.queue, 1))
	}
}
