package acceptance

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

func TestAMessageThatInheritsItsParentsContextIsParkedAsItself(t *testing.T) {
	t.Parallel()
	for name, childID := range map[string]string{"with its own ID": "child", "with its parent's ID": "parent"} {
		t.Run(name, func(t *testing.T) {
			f := on(t, watermills)
			local := gochannel.NewGoChannel(gochannel.Config{PreserveContext: true}, nil)
			s := f.prepare()
			s.router.AddConsumerHandler("handler", "local", local, func(msg *message.Message) error {
				if string(msg.Payload) == "child" {
					return errDown
				}
				return local.Publish("local", message.NewMessageWithContext(context.WithoutCancel(msg.Context()), childID, []byte("child")))
			})
			s.run()
			require.NoError(t, local.Publish("local", message.NewMessage("parent", []byte("parent"))))
			assert.Equal(t, 3, f.await(recoverer.Republished, 1)[0].Attempts)
			assert.Equal(t, "child", string(f.Take(f.errorQueue, 1)[0].Body))
		})
	}
}

func TestAMessageThatOuterMiddlewareHasAckedAlwaysRuns(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.outside = []message.HandlerMiddleware{stock.InstantAck, func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				time.Sleep(ms)
				return h(msg)
			}
		}}
		var done ledger
		f.start(func(msg *message.Message) error {
			_, isAMQP := preset.DeliveryFromCtx(msg.Context())
			assert.True(t, isAMQP)
			assert.NoError(t, msg.Context().Err())
			done.add(msg.UUID)
			return nil
		})
		f.send(numbered(200)...)
		done.await(t, 200)
	})
}

func TestTheDeliveryIsInTheContextOnlyUnderTheMiddleware(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		expect := func(want bool) []message.HandlerMiddleware {
			return []message.HandlerMiddleware{func(h message.HandlerFunc) message.HandlerFunc {
				return func(msg *message.Message) ([]*message.Message, error) {
					check := func() {
						_, found := preset.DeliveryFromCtx(msg.Context())
						assert.Equal(t, want, found)
					}
					check()
					defer check()
					return h(msg)
				}
			}}
		}
		f.outside, f.inside = expect(false), expect(true)
		s := f.start(succeed)
		f.send(order("one"))
		f.await(recoverer.Handled, 1)
		f.finish(s)
	})
}
