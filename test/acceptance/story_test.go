package acceptance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/spillwaytest"
)

// teller is a handler that fails each message as often as its metadata says, and keeps each customer's calls.
type teller struct {
	mu    sync.Mutex
	calls map[string][]string
}

func (t *teller) handle(msg *message.Message) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	customer := msg.Metadata.Get("customer")
	t.calls[customer] = append(t.calls[customer], msg.UUID)
	failures, _ := strconv.Atoi(msg.Metadata.Get("failures"))
	if calls := t.calls[customer]; len(calls)-slices.Index(calls, msg.UUID) <= failures {
		return errDown
	}
	return nil
}

// situation is what a story and a broker must agree on after each step.
type situation struct {
	Calls  map[string][]string
	Parked int
	Held   []string
}

func (t *teller) situation(parked int, held []string) situation {
	t.mu.Lock()
	defer t.mu.Unlock()
	return situation{maps.Clone(t.calls), parked, slices.Sorted(slices.Values(held))}
}

func TestAStoryOfTheTestKitAgreesWithABroker(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f, random := on(t, spillways), rand.New(rand.NewPCG(seed, 25))
			newBank(f, 10)
			f.settings.Retry.MaxAttempts, f.settings.Retry.InitialInterval = 2, 0
			inKit, onBroker := &teller{calls: map[string][]string{}}, &teller{calls: map[string][]string{}}
			story, router := spillwaytest.Kit{Settings: f.settings}.Story(t), message.NewDefaultRouter(nil)
			router.AddMiddleware(story.Middleware)
			router.AddConsumerHandler("handler", f.queue, story.Subscriber(), inKit.handle)
			story.Start(router)
			f.start(onBroker.handle)
			parking := f.openQueue(f.errorQueue)

			for step := range 25 {
				parked := story.Parked()
				if len(parked) == 0 || random.IntN(2) == 0 {
					for i := range 4 {
						msg := message.NewMessage(fmt.Sprint(step, ".", i), nil)
						customer, failures := fmt.Sprint("c", random.IntN(3)), strconv.Itoa(max(0, random.IntN(16)-10))
						msg.Metadata = message.Metadata{"customer": customer, "failures": failures}
						f.followers(customer)
						story.Publish(f.queue, msg)
						f.send(order(msg.UUID, table{"customer": customer, "failures": failures}))
					}
				} else {
					uuid := parked[random.IntN(len(parked))].Message.UUID
					chosen := errorqueue.Selection{IDs: []string{uuid}}
					var err error
					if random.IntN(3) == 0 {
						story.Drop(uuid)
						_, err = parking.Drop(t.Context(), chosen, errorqueue.DropOptions{})
					} else {
						story.Replay(uuid)
						_, err = parking.Replay(t.Context(), chosen, errorqueue.ReplayOptions{})
					}
					require.NoError(t, err)
				}

				var told []string
				for _, key := range story.Held(f.queue) {
					told = append(told, fmt.Sprintln(key.Key, key.By, "parked", len(key.Behind)))
				}
				want := inKit.situation(len(story.Parked()), told)
				require.EventuallyWithT(t, func(c *assert.CollectT) {
					keys, err := parking.HeldKeys(t.Context(), f.queue)
					require.NoError(c, err)
					var held []string
					for _, key := range keys {
						held = append(held, fmt.Sprintln(key.Key, key.MessageID, key.State, key.Behind))
					}
					assert.Equal(c, want, onBroker.situation(f.Depth(f.errorQueue), held))
				}, testbroker.Patience, pause, "after step %d", step)
			}
		})
	}
}
