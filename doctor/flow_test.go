package doctor_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/internal/testbroker"
)

func TestAWorkQueueWithMessagesNeedsAConsumer(t *testing.T) {
	t.Parallel()
	for _, queueType := range []string{"classic", "quorum"} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.settings.Topology.QueueType, s.settings.Prefetch = queueType, 1
			s.declare("orders")
			s.send("orders", 3, "order")
			s.AwaitDepth("orders", 3)
			assert.Contains(t, s.expect("danger no-consumer orders").Findings[0].Cause, "3 messages")

			busy := make(chan struct{}, 3)
			s.serve("orders", func(*message.Message) error {
				busy <- struct{}{}
				<-t.Context().Done()
				return nil
			})
			testbroker.Receive(t, busy)
			s.expect()
		})
	}
}

func TestMessagesThatTheWorkQueueRefusesAreStranded(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.DeclareQueue("orders", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	s.declare("orders")
	s.send("orders.wait.1h", 2, "still waiting")
	s.declareWaitQueue("orders.wait.10ms", amqp.Table{"x-message-ttl": 10, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders"})
	s.send("orders.wait.10ms", 5, "overdue")

	// A quorum queue brings its counts up to date every five seconds.
	var report doctor.Report
	testbroker.Eventually(t, "the doctor sees them", func() bool {
		report = s.check()
		return len(report.Findings) > 0
	})

	assert.Equal(t, []string{"danger stranded orders.wait.10ms"}, summarise(report))
	assert.Contains(t, report.Findings[0].Cause, "5 messages")
}
