package outbox_test

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/outbox"
)

func TestRelay(t *testing.T) {
	suite{
		"in three replicas keeps each key's order of commits, and sends each message once": func(f *fixture) {
			const accounts, eventsEach = 3, 20
			f.exec("CREATE TABLE accounts (id int PRIMARY KEY, version int);\nINSERT INTO accounts VALUES (0, 0), (1, 0), (2, 0)")
			var writers errgroup.Group
			for range 3 {
				box := f.open(f.database.Open(f))
				_, publisher := f.connect(f.broker.URL)
				f.relayTo(box, publisher)
				writers.Go(func() (err error) {
					for i := 0; i < accounts*eventsEach && err == nil; i++ {
						err = f.changeAccount(box, i%accounts)
					}
					return err
				})
			}
			require.NoError(f, writers.Wait())
			f.awaitRows(0)
			f.requireAllInOrder(3*accounts*eventsEach, f.take(f.queue, 3*accounts*eventsEach))
		},

		"neither waits for a slow transaction nor skips it": func(f *fixture) {
			f.needsServer()
			f.relay()
			slow := f.begin()
			require.NoError(f, f.box.Publisher(slow).Publish(f.queue, event("slow/1")))
			f.commit(f.queue, event("quick/1"), event("quick/2"))
			require.Equal(f, []string{"quick/1", "quick/2"}, f.take(f.queue, 2))
			require.NoError(f, slow.Commit())
			require.Equal(f, []string{"slow/1"}, f.take(f.queue, 1))
		},

		"holds back only the key of an unroutable message, tells of it, and sends it once it can": func(f *fixture) {
			missing := f.broker.Name("missing")
			f.commit(missing, event("a/1"))
			f.commit(f.queue, event("a/2"), event("b/1"), event("no key"))
			rabbit := f.relay()
			require.Equal(f, []string{"b/1", "no key"}, f.take(f.queue, 2))
			f.commit(f.queue, event("a/3"), event("b/2"))
			require.Equal(f, []string{"b/2"}, f.take(f.queue, 1))

			f.awaitHealth(f.box.Health, "no queue is bound")
			f.awaitHealth(rabbit.Health, "no queue is bound")
			require.Equal(f, 1, f.logged("A message is stuck in the outbox"))
			f.awaitRows(3)
			backlog, err := f.box.Backlog(f.Context())
			require.NoError(f, err)
			require.Equal(f, [2]int{3, 1}, [2]int{backlog.Messages, backlog.Stuck})
			require.Positive(f, backlog.Oldest)
			stuck, err := f.box.Stuck(f.Context(), 10)
			require.NoError(f, err)
			require.Len(f, stuck, 1)
			require.Equal(f, []any{missing, "a/1", "a", 2}, []any{stuck[0].Topic, stuck[0].UUID, stuck[0].Metadata["account"], stuck[0].Behind})
			require.Contains(f, stuck[0].Error, "no queue is bound")

			f.broker.DeclareQueue(missing, nil)
			require.Equal(f, []string{"a/1"}, f.take(missing, 1))
			require.Equal(f, []string{"a/2", "a/3"}, f.take(f.queue, 2))
			f.awaitHealth(rabbit.Health, healthy)
		},

		"keeps the order into a queue that is full": func(f *fixture) {
			full := f.broker.Name("full")
			f.broker.DeclareQueue(full, amqp091.Table{"x-max-length": int32(2), "x-overflow": "reject-publish"})
			f.commit(full, events(4, 1)...)
			f.relay()
			f.awaitHealth(f.box.Health, "is the queue full?")
			require.False(f, f.cancel("0/000002"), "another queue may have taken it")
			f.requireAllInOrder(4, append(f.take(full, 2), f.take(full, 2)...))
		},

		"gets past more held messages than a batch has": func(f *fixture) {
			const behind = 1000
			f.commit(f.broker.Name("missing"), event("0/"))
			f.commit(f.queue, events(behind, 1)...)
			f.commit(f.queue, event("other/1"))
			f.relay()
			require.Equal(f, []string{"other/1"}, f.take(f.queue, 1))
			testbroker.Eventually(f, "it is cancelled between two tries", func() bool { return f.cancel("0/") })
			f.requireAllInOrder(behind, f.take(f.queue, behind))
		},

		"sends other keys while a long line is let go": func(f *fixture) {
			const behind = 5000
			f.commit(f.queue, event("0/"))
			f.commit(f.queue, events(behind, 1)...)
			var mended atomic.Bool
			var ofLine atomic.Int64
			other := make(chan int64, 1)
			f.relayTo(f.box, publisherFunc(func(_ string, messages ...*message.Message) error {
				if !mended.Load() {
					return errors.New("not yet")
				}
				if slices.ContainsFunc(messages, func(msg *message.Message) bool { return msg.UUID == "other/1" }) {
					other <- ofLine.Load()
				} else if ofLine.Add(1); len(other) == 0 {
					time.Sleep(2 * time.Millisecond)
				}
				return nil
			}))
			testbroker.Eventually(f, "the line is held", func() bool { return f.rowsWhere("state = 'held'") == behind })
			mended.Store(true)
			testbroker.Eventually(f, "the line moves", func() bool { return ofLine.Load() > 1 })
			f.commit(f.queue, event("other/1"))
			require.Less(f, testbroker.Receive(f, other), int64(behind))
		},

		"tells of a key whose first message is locked": func(f *fixture) {
			f.needsServer()
			f.commit(f.broker.Name("missing"), event("a/1"))
			f.commit(f.queue, event("a/2"), event("a/3"))
			f.relay()
			testbroker.Eventually(f, "two are held", func() bool { return f.rowsWhere("state = 'held'") == 2 })
			f.exec("UPDATE spillway_outbox SET due_at = due_at - INTERVAL '1' HOUR WHERE state = 'held'")
			tx := f.begin()
			found, err := f.box.Cancel(f.Context(), tx, "a/2")
			require.NoError(f, err)
			require.True(f, found)
			testbroker.Eventually(f, "it is cancelled between two tries", func() bool { return f.cancel("a/1") })

			f.awaitHealth(f.box.Health, "an open transaction")
			assert.Never(f, func() bool { return f.box.Health() == nil }, time.Second, time.Millisecond)
			require.NoError(f, tx.Commit())
			require.Equal(f, []string{"a/3"}, f.take(f.queue, 1))
			f.awaitHealth(f.box.Health, healthy)
		},

		"finds the message that another kind of publisher fails or panics on": func(f *fixture) {
			_, publisher := f.connect(f.broker.URL)
			var mended atomic.Bool
			f.commit(f.queue, event("a/1"), event("a/2"), event("b/1"))
			f.relayTo(f.box, publisherFunc(func(topic string, messages ...*message.Message) error {
				if messages[0].UUID == "a/1" && !mended.Load() {
					panic("bug")
				}
				return publisher.Publish(topic, messages...)
			}))
			require.Equal(f, []string{"b/1"}, f.take(f.queue, 1))
			f.awaitHealth(f.box.Health, "bug")
			mended.Store(true)
			require.Equal(f, []string{"a/1", "a/2"}, f.take(f.queue, 2))
		},

		"repeats nothing over graceful restarts": func(f *fixture) {
			const n = 600
			f.commit(f.queue, events(n, 20)...)
			require.ErrorContains(f, f.box.Health(), "Relay is not running")
			_, publisher := f.connect(f.broker.URL)
			for range 3 {
				sending := make(chan struct{}, n)
				stop := f.relayTo(f.box, publisherFunc(func(topic string, messages ...*message.Message) error {
					sending <- struct{}{}
					return publisher.Publish(topic, messages...)
				}))
				testbroker.Receive(f, sending)
				stop()
				if f.rows() == 0 {
					break
				}
			}
			f.relay()
			f.awaitRows(0)
			f.requireAllInOrder(n, f.take(f.queue, n))
		},
	}.run(t)
}

// changeAccount locks an account, and publishes its new version.
func (f *fixture) changeAccount(box *outbox.Outbox, account int) error {
	tx, err := f.db.BeginTx(f.Context(), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.Exec(fmt.Sprint("UPDATE accounts SET version = version + 1 WHERE id = ", account)); err != nil {
		return err
	}
	var version int
	if err := tx.QueryRow(fmt.Sprint("SELECT version FROM accounts WHERE id = ", account)).Scan(&version); err != nil {
		return err
	}
	if err := box.Publisher(tx).Publish(f.queue, event(fmt.Sprintf("%d/%06d", account, version))); err != nil {
		return err
	}
	return tx.Commit()
}
