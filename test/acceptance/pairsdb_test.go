package acceptance

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"sync"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/sqlstore"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/outbox"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/test/testdb"
)

// useInbox has each call write a posting. A call that is rolled back comes again, so the table is the judge of repeats.
func (p *pair) useInbox() {
	p.postings, p.accounts.repeats = testdb.SQLite(p.t).Open(p.t), true
	_, err := p.postings.ExecContext(p.t.Context(), "CREATE TABLE postings (customer TEXT, n INTEGER)")
	require.NoError(p.t, err)
	once, err := inbox.New(p.t.Context(), p.postings, inbox.Config{Dialect: inbox.SQLite})
	require.NoError(p.t, err)
	p.t.Cleanup(func() { assert.NoError(p.t, once.Close()) })
	p.inside = append(p.inside, once.Middleware)
}

func (p *pair) post(ctx context.Context, msg *message.Message) error {
	if p.postings == nil {
		return nil
	}
	_, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO postings VALUES (?, ?)", msg.Metadata.Get("customer"), msg.Metadata.Get("n"))
	return err
}

func (p *pair) awaitPostings(total int) {
	posted, next := map[string]int{}, map[string]int{}
	testbroker.Eventually(p.t, "every message is posted", func() bool {
		var count int
		return p.postings.QueryRowContext(p.t.Context(), "SELECT count(DISTINCT customer || '/' || n) FROM postings").Scan(&count) == nil && count == total
	})
	require.NoError(p.t, sqlstore.Query(p.t.Context(), p.postings, func(rows *sql.Rows) error {
		var customer string
		var n int
		err := rows.Scan(&customer, &n)
		if posted[customer+"/"+strconv.Itoa(n)]++; p.ordered {
			assert.Equal(p.t, next[customer], n, "the postings of %s", customer)
		}
		next[customer]++
		return err
	}, "SELECT customer, n FROM postings ORDER BY rowid"))
	for id, times := range posted {
		assert.Equal(p.t, 1, times, id)
	}
}

// useOutbox has the messages committed to a table, and relayed from there.
func (p *pair) useOutbox() {
	db := testdb.SQLite(p.t).Open(p.t)
	box, err := outbox.New(p.t.Context(), db, outbox.Config{Dialect: outbox.SQLite, OrderBy: "customer"})
	require.NoError(p.t, err)
	startRelay := sync.OnceFunc(func() {
		rabbit, err := preset.New(amqp.NewDurableQueueConfig(p.URL), p.settings, p.logs)
		require.NoError(p.t, err)
		publisher, err := rabbit.NewPublisher()
		require.NoError(p.t, err)
		var relaying sync.WaitGroup
		relaying.Go(func() { assert.NoError(p.t, box.Relay(p.t.Context(), publisher)) })
		p.t.Cleanup(func() {
			relaying.Wait()
			assert.NoError(p.t, rabbit.Close())
		})
	})
	p.produce = func(all ...amqp091.Publishing) {
		startRelay() // The other feature has made its settings by now.
		require.NoError(p.t, sqlstore.Transact(p.t.Context(), db, sql.LevelDefault, func(tx *sql.Tx) error {
			for _, each := range all {
				msg := message.NewMessage(string(each.Body), each.Body)
				for name, value := range each.Headers {
					if name != amqp.DefaultMessageUUIDHeaderKey {
						msg.Metadata.Set(name, fmt.Sprint(value))
					}
				}
				if err := box.Publisher(tx).Publish(p.topic, msg); err != nil {
					return err
				}
			}
			return nil
		}))
	}
}
