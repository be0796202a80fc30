package acceptance

import (
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

func TestACommandWithNoNameIsParkedAsUndecodable(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		marshaler := middleware.CQRSMarshaler(cqrs.JSONMarshaler{GenerateName: cqrs.StructName})
		s := f.prepare()
		processor, err := cqrs.NewCommandProcessorWithConfig(s.router, cqrs.CommandProcessorConfig{
			Marshaler:              marshaler,
			GenerateSubscribeTopic: func(cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) { return f.topic, nil },
			SubscriberConstructor: func(cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return s.subscriber, nil
			},
		})
		require.NoError(t, err)
		require.NoError(t, processor.AddHandlers(cqrs.NewCommandHandler("shipping", func(ctx context.Context, _ *shipOrder) error {
			// Asking about another message says nothing about this one.
			assert.Empty(t, marshaler.NameFromMessage(message.NewMessageWithContext(ctx, "other", nil)))
			return nil
		})))
		s.run()

		named := order("named", table{"name": "shipOrder"})
		named.Body = []byte(`{"Amount": 5}`)
		f.send(order("no name"), order("empty name", table{"name": ""}), order("for another handler", table{"name": "cancelOrder"}), named)
		require.Len(t, f.await(recoverer.Handled, 2), 2)

		var bodies []string
		for _, parked := range f.Take(f.deadQueue, 2) {
			bodies = append(bodies, string(parked.Body))
			assert.Subset(t, parked.Headers, table{
				"spillway-kind": "undecodable", "spillway-attempts": int64(1), "x-exception": "the message names no command or event",
			})
		}
		assert.ElementsMatch(t, []string{"no name", "empty name"}, bodies)
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}
