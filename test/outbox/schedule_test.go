package outbox_test

import (
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/test/testdb"
)

const delayIgnored = "A message with a delay is published at once"

func delayed(uuid string, by delay.Delay) *message.Message {
	msg := event(uuid)
	delay.Message(msg, by)
	return msg
}

func TestSchedule(t *testing.T) {
	suite{
		"sends no message early, and holds back no other": func(f *fixture) {
			_, publisher := f.connect(f.broker.URL)
			due := time.Now().Add(1500 * time.Millisecond)
			f.commit(f.queue,
				delayed("a/for", delay.For(time.Until(due))), delayed("a/until", delay.Until(due)),
				delayed("a/decades", delay.For(30*365*24*time.Hour)), delayed("a/never", delay.Until(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))),
				delayed("a/past", delay.Until(time.Now().Add(-time.Hour))), event("a/now"))
			sentAt := make(chan time.Time, 10)
			f.relayTo(f.box, publisherFunc(func(topic string, messages ...*message.Message) error {
				if uuid := messages[0].UUID; uuid == "a/for" || uuid == "a/until" {
					sentAt <- time.Now()
				}
				return publisher.Publish(topic, messages...)
			}))
			require.WithinRange(f, testbroker.Receive(f, sentAt), due, due.Add(testbroker.Patience))
			require.ElementsMatch(f, []string{"a/past", "a/now", "a/for", "a/until"}, f.take(f.queue, 4))
			f.awaitRows(2)
			backlog, err := f.box.Backlog(f.Context())
			require.NoError(f, err)
			require.Zero(f, backlog)
			require.Zero(f, f.logged(delayIgnored))
		},

		"is cancelled by a transaction that began before its own": func(f *fixture) {
			f.needsServer()
			for _, connections := range []int{0, 1} {
				tx := f.begin()
				require.NoError(f, tx.QueryRow("SELECT count(*) FROM spillway_outbox").Scan(new(int)))
				f.commit(f.queue, delayed("reminder", delay.For(72*time.Hour)))
				f.db.SetMaxOpenConns(connections)
				found, err := f.box.Cancel(f.Context(), tx, "reminder")
				require.NoError(f, err)
				require.True(f, found)
				require.NoError(f, tx.Commit())
				require.Zero(f, f.rows())
			}
		},

		"is cancelled by a transaction that began before it was put off": func(f *fixture) {
			f.needsServer()
			for _, connections := range []int{0, 1} {
				f.commit(f.queue, delayed("reminder", delay.For(24*time.Hour)))
				tx := f.begin()
				require.NoError(f, tx.QueryRow("SELECT count(*) FROM spillway_outbox").Scan(new(int)))
				require.True(f, f.cancel("reminder"))
				f.commit(f.queue, delayed("reminder", delay.For(72*time.Hour)))
				f.db.SetMaxOpenConns(connections)
				found, err := f.box.Cancel(f.Context(), tx, "reminder")
				require.NoError(f, err)
				require.NoError(f, tx.Commit())
				require.True(f, found)
				require.Zero(f, f.rows())
			}
		},

		"is cancelled only by a transaction that commits": func(f *fixture) {
			f.commit(f.queue, delayed("reminder", delay.For(72*time.Hour)))
			tx := f.begin()
			found, err := f.box.Cancel(f.Context(), tx, "reminder")
			require.NoError(f, err)
			require.True(f, found)
			require.NoError(f, tx.Rollback())

			require.False(f, f.cancel("Reminder"))
			require.True(f, f.cancel("reminder"))
			require.False(f, f.cancel("reminder"))
			require.Zero(f, f.rows())
		},

		"cannot be cancelled while it is being sent": func(f *fixture) {
			_, publisher := f.connect(f.broker.URL)
			sending, goOn := make(chan struct{}), make(chan struct{})
			f.commit(f.queue, event("reminder"))
			f.relayTo(f.box, publisherFunc(func(topic string, messages ...*message.Message) error {
				close(sending)
				<-goOn
				return publisher.Publish(topic, messages...)
			}))
			testbroker.Receive(f, sending)
			require.False(f, f.cancel("reminder"))
			close(goOn)
			require.Equal(f, []string{"reminder"}, f.take(f.queue, 1))
		},

		"says truthfully who won when Cancel and the relay race": func(f *fixture) {
			f.relay()
			var tooLate []string
			for i, msg := range events(40, 3) {
				f.commit(f.queue, msg)
				time.Sleep(time.Duration(i) * time.Millisecond) // to any point of the relay's work
				if !f.cancel(msg.UUID) {
					tooLate = append(tooLate, msg.UUID)
				}
			}
			f.awaitRows(0)
			// On MySQL a Cancel that comes too late locks the row, which the relay then cannot delete, and sends again.
			arrived := f.take(f.queue, f.broker.Depth(f.queue))
			require.ElementsMatch(f, tooLate, slices.Compact(slices.Sorted(slices.Values(arrived))))
		},

		"with a Cancel that is still open holds up only that key": func(f *fixture) {
			f.needsServer()
			f.commit(f.queue, event("a/1"), event("a/2"), event("b/1"))
			tx := f.begin()
			found, err := f.box.Cancel(f.Context(), tx, "a/1")
			require.NoError(f, err)
			require.True(f, found)
			f.relay()
			f.commit(f.queue, event("b/2"))
			require.Equal(f, []string{"b/1", "b/2"}, f.take(f.queue, 2))
			require.NoError(f, tx.Rollback())
			require.Equal(f, []string{"a/1", "a/2"}, f.take(f.queue, 2))
		},
	}.run(t)
}

func TestThePlainPublisherSaysOnceThatItCannotDelay(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testdb.Kind{Dialect: "sqlite"})
	_, publisher := f.connect(f.broker.URL)
	for _, uuid := range []string{"first", "second"} {
		require.NoError(t, publisher.Publish(f.queue, delayed(uuid, delay.For(72*time.Hour))))
	}
	require.Equal(t, []string{"first", "second"}, f.take(f.queue, 2))
	require.Equal(t, 1, f.logged(delayIgnored))
}
