package middleware_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

func TestACommandWithNoNameIsUndecodableOnAnyPubSub(t *testing.T) {
	marshaler := middleware.CQRSMarshaler(cqrs.JSONMarshaler{})
	// Watermill's command processor does this with a name that is not its handler's.
	ignore := func(msg *message.Message) ([]*message.Message, error) {
		assert.Empty(t, marshaler.NameFromMessage(msg))
		return nil, nil
	}
	for name, handler := range map[string]message.HandlerFunc{
		"with one attempt": ignore,
		"with retries":     middleware.Retry{}.Middleware(ignore),
		"with manual acks": middleware.Retry{}.Middleware(middleware.ManualAck(ignore)),
	} {
		t.Run(name, func(t *testing.T) {
			var last middleware.Event
			recovery := middleware.Recover{Recoverer: recoverer.Discard(), Observer: func(event middleware.Event) { last = event }}
			_, err := recovery.Middleware(handler)(message.NewMessage("id", nil))
			assert.NoError(t, err)
			assert.Equal(t, recoverer.Undecodable, last.Kind)
			assert.Equal(t, 1, last.Attempts)
		})
	}
}
