package acceptance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

func issueReceiptOrRefuse(msg *message.Message) ([]*message.Message, error) {
	if msg.UUID == "poison" {
		return nil, refuse(msg)
	}
	return issueReceipt(msg)
}

func (f *fixture) logInWith(token func() (string, error)) {
	f.options = append(f.options, preset.WithCredentials(func(context.Context) (string, string, error) {
		password, err := token()
		return "", password, err
	}))
}

// addUser adds a user with every permission and this limit on its channels, and returns its URL.
func addUser(t *testing.T, node *testbroker.Node, user string, maxChannels int) string {
	_, err := node.Eval(fmt.Sprintf(`U = <<%q>>, All = <<".*">>, M = rabbit_auth_backend_internal, ok = M:add_user(U, U, U), `+
		`ok = M:set_permissions(U, <<"/">>, All, All, All, U), ok = M:set_user_limits(U, #{<<"max-channels">> => %d}, U).`, user, maxChannels))
	require.NoError(t, err)
	return strings.Replace(node.URL(), "guest:guest", user+":"+user, 1)
}

// These share one node, which is slow to start.
//
//ci:every-broker
func TestLoginsThatExpireOrAreLimited(t *testing.T) {
	t.Parallel()
	node, issuer := testbroker.PrivateWithTokens(t)
	run := func(name string, test func(*testing.T, *fixture)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t, spillways, testbroker.Connect(t, node.URL())))
		})
	}
	const life = 12 * time.Second
	shortLived := func() string { return issuer.Token(time.Now().Add(life), testbroker.FullAccess...) }

	run("tokens are renewed on the open connections", func(t *testing.T, f *fixture) {
		proxy, receipts := testbroker.NewProxy(t, f.URL), f.newQueue("receipts", nil)
		f.config.Connection.AmqpURI = proxy.URL
		f.logInWith(func() (string, error) { return shortLived(), nil })
		s := f.startProducing(receipts, issueReceiptOrRefuse)
		connections := proxy.Accepted()
		s.assertHealthyFor(life + time.Second)

		f.send(order("poison"), order("payment"))
		f.AwaitDepth(f.deadQueue, 1)
		f.AwaitDepth(receipts, 1)
		assert.Empty(t, f.logged("ACCESS_REFUSED"))
		assert.Equal(t, connections, proxy.Accepted())
	})

	run("a token that cannot be renewed shows in health until it can", func(_ *testing.T, f *fixture) {
		var down atomic.Bool
		f.logInWith(func() (string, error) {
			if down.Load() {
				return "", errors.New("the issuer is down")
			}
			return shortLived(), nil
		})
		receipts := f.newQueue("receipts", nil)
		s := f.startProducing(receipts, issueReceiptOrRefuse)
		down.Store(true)
		s.awaitIllness("the issuer is down")

		down.Store(false)
		s.awaitRecovery()
		f.send(order("poison"), order("payment"))
		f.AwaitDepth(f.deadQueue, 1)
		f.AwaitDepth(receipts, 1)
	})

	run("an output waits out an expired token, and its input is not charged", func(t *testing.T, f *fixture) {
		var stale atomic.Pointer[string]
		f.logInWith(func() (string, error) {
			if token := stale.Load(); token != nil {
				return *token, nil
			}
			return shortLived(), nil
		})
		token := shortLived()
		stale.Store(&token)
		publishes, receipts := f.countPublishes(), f.newQueue("receipts", nil)
		s := f.startProducing(receipts, issueReceipt)
		s.awaitIllness("cannot publish")
		f.send(order("payment"))
		// From 4.3 on the subscriber has lost its connection too, and gets no message.
		testbroker.Eventually(t, "the output has failed often", func() bool {
			return f.AtLeast(4, 3) || publishes("unreachable") > float64(f.settings.Retry.MaxAttempts)
		})

		stale.Store(nil)
		assert.Equal(t, 1, f.await(recoverer.Handled, 1)[0].Attempts)
		f.AwaitDepth(receipts, 1)
	})

	run("a refusal is met with a new token, but not each one", func(t *testing.T, f *fixture) {
		var mayWrite atomic.Bool
		var fetched atomic.Int32
		f.logInWith(func() (string, error) {
			fetched.Add(1)
			if mayWrite.Load() {
				return issuer.Token(time.Now().Add(time.Hour), testbroker.FullAccess...), nil
			}
			return issuer.Token(time.Now().Add(time.Hour), "rabbitmq.read:*/*"), nil
		})
		rabbit, receipts := f.openPreset(), f.newQueue("receipts", nil)
		denied, granted := f.newPublisher(rabbit), f.newPublisher(rabbit)
		before := fetched.Load()
		for range 30 {
			require.ErrorIs(t, denied.Publish(receipts, message.NewMessage("denied", nil)), preset.ErrRefused)
		}
		assert.Less(t, fetched.Load()-before, int32(7))

		mayWrite.Store(true)
		require.NoError(t, granted.Publish(receipts, message.NewMessage("granted", nil)))
		assert.Equal(t, 1, f.Depth(receipts))
	})

	run("a refusal is met with a new user", func(t *testing.T, f *fixture) {
		addUser(t, node, "retired", 100)
		var user atomic.Value
		user.Store("retired")
		f.options = append(f.options, preset.WithCredentials(func(context.Context) (string, string, error) {
			name := user.Load().(string)
			return name, name, nil
		}))
		publisher, receipts := f.newPublisher(f.openPreset()), f.newQueue("receipts", nil)
		_, err := node.Eval(`ok = rabbit_auth_backend_internal:set_permissions(<<"retired">>, <<"/">>, <<>>, <<>>, <<>>, <<"test">>).`)
		require.NoError(t, err)
		user.Store("guest")

		require.NoError(t, publisher.Publish(receipts, message.NewMessage("one", nil)))
		assert.Equal(t, 1, f.Depth(receipts))
	})

	run("a consumer that is refused resumes as a new user", func(t *testing.T, f *fixture) {
		addUser(t, node, "rotated", 100)
		var user atomic.Value
		user.Store("rotated")
		f.options = append(f.options, preset.WithCredentials(func(context.Context) (string, string, error) {
			name := user.Load().(string)
			return name, name, nil
		}))
		s := f.start(succeed)
		f.send(order("before"))
		f.await(recoverer.Handled, 1)
		s.pauser().Pause("handler")
		f.awaitConsumers(f.queue, 0)
		// It may still declare, so that only consuming is refused.
		_, err := node.Eval(`ok = rabbit_auth_backend_internal:set_permissions(<<"rotated">>, <<"/">>, <<".*">>, <<".*">>, <<"(?<!work)$">>, <<"test">>).`)
		require.NoError(t, err)
		user.Store("guest")
		s.pauser().Resume("handler")

		f.send(order("after"))
		f.await(recoverer.Handled, 1)
	})

	run("an exclusive ordered consumer goes on without the right to a lock", func(t *testing.T, f *fixture) {
		f.config.Connection.AmqpURI = addUser(t, node, "lockless", 100)
		_, err := node.Eval(`ok = rabbit_auth_backend_internal:set_permissions(<<"lockless">>, <<"/">>, <<"(?<!lock)$">>, <<".*">>, <<".*">>, <<"test">>).`)
		require.NoError(t, err)
		f.config.Queue.Arguments, f.config.Consume.Exclusive = table{"x-queue-type": "quorum"}, true
		f.orderByCustomer(1, 10)
		f.start(succeed)
		f.send(charge("ann", 0))
		f.await(recoverer.Handled, 1)
		assert.Len(t, f.logged("may both consume"), 1)
	})

	// nineExchanges returns a publisher whose topics 0 to 8 are exchanges that lead to one queue.
	nineExchanges := func(f *fixture, rabbit frontDoor) (_ *preset.Publisher, queue string) {
		queue = f.newQueue("receipts", nil)
		for i := range 9 {
			f.Bind(f.Name(strconv.Itoa(i)), "fanout", "", queue)
		}
		config := amqp.NewDurablePubSubConfig(f.config.Connection.AmqpURI, nil)
		config.Exchange.GenerateName = f.Name
		publisher, err := f.publisherFor(rabbit, config)
		require.NoError(f.t, err)
		return publisher, queue
	}

	run("nine exchanges in turn need one channel", func(t *testing.T, f *fixture) {
		proxy := testbroker.NewProxy(t, addUser(t, node, "in-turn", 1))
		f.config.Connection.AmqpURI = proxy.URL
		publisher, receipts := nineExchanges(f, f.openPreset())
		connections := proxy.Accepted()
		for i := range 18 {
			require.NoError(t, publisher.Publish(strconv.Itoa(i%9), message.NewMessage(watermill.NewUUID(), nil)))
		}
		assert.Equal(t, 18, f.Depth(receipts))
		assert.Equal(t, connections, proxy.Accepted())
	})

	run("nine exchanges at once leave channels for parking", func(t *testing.T, f *fixture) {
		f.config.Connection.AmqpURI = addUser(t, node, "at-once", 8)
		s := f.start(func(msg *message.Message) error {
			if msg.UUID == "poison" {
				return refuse(msg)
			}
			return errDown
		})
		publisher, receipts := nineExchanges(f, s.rabbit)
		var publishing sync.WaitGroup
		var sent atomic.Int32
		var done atomic.Bool
		defer publishing.Wait()
		defer done.Store(true)
		for i := range 9 {
			publishing.Go(func() {
				for n := 0; n < 20 || !done.Load() && n < 1000; n++ {
					assert.NoError(t, publisher.Publish(strconv.Itoa(i), message.NewMessage(fmt.Sprint(i, "-", n), fmt.Append(nil, i, "-", n))))
					sent.Add(1)
				}
			})
		}
		testbroker.Eventually(t, "the publisher is under way", func() bool { return sent.Load() > 50 })
		f.send(order("poison"), order("failing"))
		f.await(recoverer.Republished, 1)
		f.AwaitDepth(f.deadQueue, 1)
		done.Store(true)
		publishing.Wait()

		arrived := map[string]bool{}
		for _, body := range bodiesOf(f.Take(receipts, f.Depth(receipts))) {
			arrived[body] = true
		}
		assert.Len(t, arrived, int(sent.Load()))
		s.awaitRecovery()
	})

	// This is the budget in docs/connections.md: one subscription, 3 for each partition, 3 for the fleet, 2 for a release, and 6.
	run("partitions, held keys and the fleet keep to their channels", func(t *testing.T, f *fixture) {
		const partitions = 6
		proxy := testbroker.NewProxy(t, addUser(t, node, "ledger", 1+3*partitions+3+2+6))
		f.config.Connection.AmqpURI, f.settings.Fleet = proxy.URL, preset.Fleet{Service: "ledger", Prefix: f.FleetPrefix()}
		f.partition(partitions)
		b := newBank(f, 100)
		b.open()
		var customers []string
		for i := range 30 {
			customers = append(customers, fmt.Sprint("c", i))
			b.broken.Store(customers[i]+"/0", nil)
			f.send(history(customers[i], 0, 2)...)
			f.awaitFollowers(customers[i], 1)
		}
		connections := proxy.Accepted()
		b.broken.Clear()
		_, err := f.openQueue(f.errorQueue).Replay(t.Context(), errorqueue.Selection{All: true, Limit: 1}, errorqueue.ReplayOptions{})
		require.NoError(t, err)
		b.accounts.await(t, 2)
		f.awaitHeld(slices.Sorted(slices.Values(customers[1:]))...)
		assert.Equal(t, connections, proxy.Accepted())
		assert.Empty(t, f.logged("number of channels"))
	})

	run("the operator's tools renew their tokens", func(t *testing.T, f *fixture) {
		f.settings.Fleet = preset.Fleet{Service: "ledger", Prefix: f.FleetPrefix()}
		s := f.start(refuse)
		f.send(order("poison"))
		f.AwaitDepth(f.deadQueue, 1)
		url := strings.Replace(f.URL, "guest:guest", "nobody:wrong", 1)
		login := func(context.Context) (string, string, error) { return "", shortLived(), nil }
		parked, err := errorqueue.Open(t.Context(), errorqueue.Config{URL: url, Credentials: login, Queue: f.deadQueue})
		require.NoError(t, err)
		defer parked.Close()
		operator, err := fleet.New(fleet.Config{URL: url, Credentials: login, Prefix: f.FleetPrefix(), Wait: testbroker.Patience})
		require.NoError(t, err)
		defer operator.Close()
		_, err = operator.Pause(t.Context(), f.queue, fleet.Options{})
		require.NoError(t, err)
		s.assertHealthyFor(life + time.Second)

		_, err = parked.Replay(t.Context(), errorqueue.Selection{All: true}, errorqueue.ReplayOptions{})
		require.NoError(t, err)
		_, err = operator.Resume(t.Context(), f.queue, fleet.Options{})
		require.NoError(t, err)
		f.await(recoverer.Rejected, 2)
	})
}

// The subscriber has a data race of its own when it reconnects, so this runs in a child process.
func TestWatermillsSubscriberConsumesAgainAfterItsTokenHasExpired(t *testing.T) {
	testbroker.Slow(t)
	t.Parallel()
	if os.Getenv("GORACE") != testbroker.NoRaceReports {
		testbroker.RunInChildProcess(t, "GORACE="+testbroker.NoRaceReports)
		return
	}
	node, issuer := testbroker.PrivateWithTokens(t)
	f := newFixture(t, watermills, testbroker.Connect(t, node.URL()))
	const life = 12 * time.Second
	f.logInWith(func() (string, error) { return issuer.Token(time.Now().Add(life), testbroker.FullAccess...), nil })
	f.start(refuse)
	time.Sleep(life)
	f.send(order("before"))
	f.AwaitDepth(f.deadQueue, 1)

	f.DeleteQueue(f.queue)

	testbroker.Eventually(t, "the subscriber is back", func() bool { return f.Inspect(f.queue).Consumers == 1 })
	f.send(order("after"))
	testbroker.Eventually(t, "it is handled", func() bool { return len(f.callsOf("after")) > 0 })
}
