package doctor_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

func TestSeveralConsumersOfAnOrderedQueueAreFound(t *testing.T) {
	t.Parallel()
	for queueType, withoutSettings := range map[string][]string{"classic": nil, "quorum": {"warning out-of-order orders"}} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.settings.DelayedRetry, s.settings.Topology.QueueType = nil, queueType
			s.settings.Queues = map[string]preset.QueueSettings{"orders": {OrderBy: "account"}, "standby": {OrderBy: "account"}}
			s.DeclareQueue("standby", amqp.Table{"x-single-active-consumer": true})
			handle := func(*message.Message) error { return nil }
			for _, queue := range []string{"orders", "emails", "emails", "standby", "standby"} {
				s.serve(queue, handle)
			}
			s.expect()

			s.serve("orders", handle)

			testbroker.Eventually(t, "both consume", func() bool { return s.Inspect("orders").Consumers == 2 })
			assert.Contains(t, s.expect("danger out-of-order orders").Findings[0].Mend, "partitions")
			s.config.Settings = nil
			s.expect(withoutSettings...)
		})
	}
}

func TestTheBrokersDelayedRetryIsTurnedOffWhereItReordersOrHidesMessages(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"all", "failed", "returned", "argument", "operator"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			if !s.AtLeast(4, 3) {
				t.Skip("this version has no delayed retry")
			}
			s.settings.DelayedRetry, s.settings.Topology.QueueType = nil, "quorum"
			s.settings.Queues = map[string]preset.QueueSettings{"orders": {OrderBy: "account"}}
			harmed := []string{"orders", "error.queue", "dlx_queue"}
			findings := each("danger returns-delayed", harmed...)
			switch source {
			case "argument":
				for _, queue := range harmed {
					s.DeclareQueue(queue, amqp.Table{"x-queue-type": "quorum", "x-delayed-retry-type": "all", "x-delayed-retry-min": hour})
				}
				findings = append(findings, "danger no-dead-letter-route orders", "danger delivery-limit error.queue", "danger delivery-limit dlx_queue")
			case "operator":
				s.setOperatorPolicy("backoff", ".*", 0, keys{"delayed-retry-type": "all", "delayed-retry-min": hour})
			default:
				s.SetPolicy("backoff", ".*", 0, keys{"delayed-retry-type": source, "delayed-retry-min": hour})
			}
			s.declare("orders", "emails")
			unordered := s.applied()["emails"]

			report := s.expect(findings...)
			if source == "operator" {
				assert.Empty(t, report.Changes())
				return
			}
			s.fix(report)

			s.expect()
			assert.Equal(t, unordered, s.applied()["emails"])
			for _, queue := range harmed {
				s.send(queue, 1, "returned")
				for range 3 {
					testbroker.Eventually(t, "the message is back", func() bool { return s.look(queue) })
				}
			}
		})
	}
}
