package errorqueue_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
)

func (s *scene) parkPlacedOrder() {
	s.park(parkedAs(amqp.Delivery{Exchange: "events", RoutingKey: "order.placed"}, header.Failure{Queue: s.work}))
}

func TestAReplayedMessageStillReachesItsQueuesDeadLetterExchange(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	expired := s.Name("expired")
	s.DeclareQueue(expired, classic)
	s.Bind(s.Name("own.dlx"), "direct", "order.placed", expired)
	s.DeleteQueue(s.work)
	s.DeclareQueue(s.work, amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": s.Name("own.dlx")})
	s.Bind(s.Name("work.return"), "fanout", "", s.work)
	s.parkPlacedOrder()
	s.parkPlacedOrder()

	s.replay(all, errorqueue.ReplayOptions{})

	assert.Equal(t, "order.placed", s.Take(expired, 2)[1].RoutingKey)
}

func TestAReturnExchangeThatCannotBeUsedIsPassedOver(t *testing.T) {
	t.Parallel()
	for name, declare := range map[string]func(s *scene, exchange, bystander string){
		"somebody else's": func(s *scene, exchange, bystander string) { s.Bind(exchange, "direct", "order.placed", bystander) },
		"unbound": func(s *scene, exchange, _ string) {
			s.Do(func(channel *amqp.Channel) error {
				return channel.ExchangeDeclare(exchange, "fanout", true, false, false, false, nil)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, classic)
			s.DeclareQueue(s.Name("bystander"), classic)
			declare(s, s.Name("work.return"), s.Name("bystander"))
			s.parkPlacedOrder()
			s.parkPlacedOrder()

			s.replay(all, errorqueue.ReplayOptions{})

			assert.Equal(t, []int{0, 2, 0}, []int{s.Depth(s.errors), s.Depth(s.work), s.Depth(s.Name("bystander"))})
		})
	}
}

func TestAReplayNamesTheQueuesThatNobodyReads(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	renamed := s.Name("renamed")
	s.DeclareQueue(renamed, quorum)
	s.park(parked(s.work, "", "a"), parked(renamed, "", "b"), parked(renamed, "", "c"))

	s.Do(func(channel *amqp.Channel) error {
		_, err := channel.Consume(s.work, "", false, false, false, false, nil)
		assert.Equal(t, []string{renamed}, s.replay(all, errorqueue.ReplayOptions{DryRun: true}).NoConsumer)
		assert.Equal(t, []string{renamed}, s.replay(all, errorqueue.ReplayOptions{}).NoConsumer)
		return err
	})
}
