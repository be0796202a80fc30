package errorqueue_test

import (
	"cmp"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/errorqueue"
)

func TestWhatOtherLibrariesParkHasItsErrorAndGoesBackToItsQueue(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	parkedBy := []amqp.Table{
		{"x-exception-message": "boom", "x-original-exchange": "", "x-original-routingKey": s.work},
		{"x-exception-message": nil, "x-exception-stacktrace": "boom\n\tat Orders.java", "x-original-exchange": "", "x-original-routingKey": s.work},
		{"MT-Fault-Message": "boom", "MT-Reason": "fault", "MT-Fault-InputAddress": "rabbitmq://broker/shop/" + s.work + "?durable=true"},
		{"NServiceBus.ExceptionInfo.Message": []byte("boom"), "NServiceBus.FailedQ": []byte(s.work)},
		{"rbs2-error-details": []byte("boom"), "rbs2-source-queue": []byte(s.work)},
	}
	for _, headers := range parkedBy {
		s.park(amqp.Publishing{Headers: headers})
	}

	assert.Len(t, s.list(errorqueue.Selection{Origin: s.work, Kind: "external", Match: "boom"}), len(parkedBy))
	s.replay(all, errorqueue.ReplayOptions{})

	for _, replayed := range s.Take(s.work, len(parkedBy)) {
		for name := range replayed.Headers {
			assert.NotRegexp(t, "^(MT-|NServiceBus|rbs2|x-exception)", name)
		}
	}
}

func TestARejectedMessageThatWaitedOnItsWayGoesBackToTheQueueThatRejectedIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	orders, later := s.Name("orders"), s.Name("orders.later")
	s.DeclareQueue(orders, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": later})
	s.DeclareQueue(later, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.errors, "x-message-ttl": int32(1)})
	s.Publish("", orders, amqp.Publishing{Body: []byte("order")})
	s.Do(func(channel *amqp.Channel) error {
		delivery, _, err := channel.Get(orders, false)
		return cmp.Or(err, delivery.Reject(false))
	})
	s.AwaitDepth(s.errors, 1)

	assert.Equal(t, "dead-lettered by the broker: rejected", s.list(all)[0].Error)
	s.replay(all, errorqueue.ReplayOptions{})
	assert.Equal(t, []string{"order"}, s.takeBodies(orders, 1))
}
