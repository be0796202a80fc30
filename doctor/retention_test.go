package doctor_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
)

func each(finding string, queues ...string) (findings []string) {
	for _, queue := range queues {
		findings = append(findings, finding+" "+queue)
	}
	return findings
}

//ci:every-broker
func TestAHarmfulKeyIsFoundInAPolicyAndInAnOperatorPolicy(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.CrashLimit = 2
	s.declare("orders")
	all := []string{"orders.wait.1h", "orders.suspects", "error.queue", "dlx_queue"}
	// A wait queue refuses what does not fit.
	full := append(each("danger length-limit", all[1:]...), "warning length-limit orders.wait.1h")

	for key, findings := range map[string][]string{
		"expires":          append(each("danger queue-expires", all...), "warning queue-expires orders"),
		"message-ttl":      each("danger messages-expire", all...),
		"max-length":       full,
		"max-length-bytes": full,
		// It does not apply to classic queues.
		"delivery-limit": {"danger delivery-limit orders.suspects", "warning delivery-limit orders.wait.1h"},
	} {
		s.SetPolicy("tidy", ".*", 0, keys{key: 600_000})
		assert.Equal(t, `Policy "tidy" sets `+key+" to 600000.", s.expect(findings...).Findings[0].Cause)
		s.Request(http.MethodDelete, "policies/{vhost}/tidy", nil)

		s.setOperatorPolicy("plan", ".*", 0, keys{key: 600_000})
		gravest := s.expect(findings...).Findings[0]
		assert.Equal(t, `Operator policy "plan" sets `+key+" to 600000.", gravest.Cause)
		assert.Contains(t, gravest.Mend, "Ask the broker's operator")
		s.Request(http.MethodDelete, "operator-policies/{vhost}/plan", nil)
	}
}

func TestOnlyThePolicyThatAppliesIsJudged(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.SetPolicy("outranked", ".*", 1, keys{"expires": hour})
	s.SetPolicy("shield", ".*", 2, keys{"overflow": "reject-publish"})
	s.setOperatorPolicy("outranked", `\.wait\.`, 1, keys{"expires": hour})
	s.setOperatorPolicy("longer-than-the-wait", `\.wait\.`, 2, keys{"message-ttl": 2 * hour})
	s.expect()

	s.setOperatorPolicy("lookahead", `^(?!orders|dlx)`, 3, keys{"expires": hour})
	assert.Empty(t, s.expect("danger queue-expires error.queue").Changes())
}

func TestMessagesSurviveAHarmfulPolicyAfterTheFix(t *testing.T) {
	t.Parallel()
	const sent = 10
	for name, test := range map[string]struct {
		pattern, queueType string
		// The policy is found while it is mild, so that a slow machine loses nothing before the fix.
		mild, harsh keys
	}{
		"expires":           {".*", "classic", keys{"expires": hour}, keys{"expires": 1000}},
		"expires by prefix": {"^orders", "quorum", keys{"expires": hour}, keys{"expires": 1000}},
		"message-ttl":       {".*", "quorum", keys{"message-ttl": hour / 2}, keys{"message-ttl": 3000}},
		"max-length":        {".*", "classic", keys{"max-length": 1000, "overflow": "drop-head"}, keys{"max-length": 2, "overflow": "drop-head"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.settings.Topology.QueueType = test.queueType
			s.serve("orders", func(msg *message.Message) error {
				if string(msg.Payload) == "poison" {
					return middleware.Permanent(errors.New("no such account"))
				}
				return errors.New("the bank is down")
			})
			s.SetPolicy("tidy", test.pattern, 1, test.mild)
			report := s.check()
			require.Error(t, report.Err())
			assert.Len(t, report.Changes(), 1)

			s.fix(report)

			require.NoError(t, s.check().Err())
			s.SetPolicy("tidy", test.pattern, 1, test.harsh)
			// A wait queue that is declared later is covered too.
			s.declareWaitQueue("orders.wait.1h.high", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders"})
			holders := []string{"orders.wait.1h", "orders.wait.1h.high", "dlx_queue", "error.queue"}
			s.send("orders.wait.1h.high", sent, "retry")
			s.send("error.queue", sent, "parked")
			// One at a time, since the policy still trims the work queue.
			for n := 1; n <= sent; n++ {
				s.send("orders", 1, "retry")
				s.AwaitDepth("orders.wait.1h", n)
				s.send("orders", 1, "poison")
				s.AwaitDepth("dlx_queue", n)
			}

			// A queue that is not Spillway's shows when the policy has done its work.
			s.DeclareQueue("orders.audit", amqp.Table{"x-queue-type": "quorum"})
			s.send("orders.audit", sent, "unshielded")
			testbroker.Eventually(t, "the policy has removed messages", func() bool { return s.Depth("orders.audit") < sent })

			for _, queue := range holders {
				assert.Len(t, s.Take(queue, sent), sent)
			}
		})
	}
}

//ci:every-broker
func TestAPolicyThatDropsTheHeadTurnsAtLeastOnceOff(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.SetPolicy("drop", ".*", 0, keys{"overflow": "drop-head"})

	s.fix(s.expect("danger at-most-once orders.wait.1h"))
	s.expect()
}

func TestAnOperatorsLengthLimitIsMadeToRefuseMessages(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.setOperatorPolicy("plan", "^error", 0, keys{"max-length": 2})
	s.send("error.queue", 2, "first")

	s.fix(s.expect("danger length-limit error.queue"))

	s.expect("warning length-limit error.queue")
	s.Do(func(channel *amqp.Channel) error {
		require.NoError(t, channel.Confirm(false))
		confirm, err := channel.PublishWithDeferredConfirm("", "error.queue", false, false, amqp.Publishing{})
		require.NoError(t, err)
		assert.False(t, confirm.Wait())
		return nil
	})
}

func TestHarmfulArgumentsAreFoundAndTakeAPerson(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.DeclareQueue("error.queue", amqp.Table{"x-expires": hour, "x-message-ttl": hour})
	s.DeclareQueue("dlx_queue", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 3})
	s.DeclareQueue("orders.wait.1h", amqp.Table{"x-message-ttl": hour, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders"})
	s.declare("orders")

	report := s.expect("danger delivery-limit dlx_queue", "danger queue-expires error.queue",
		"danger messages-expire error.queue", "danger at-most-once orders.wait.1h")

	assert.Empty(t, report.Changes())
	assert.Equal(t, "Its argument x-delivery-limit is 3.", report.Findings[0].Cause)
	assert.Contains(t, report.Findings[0].Cost, "look number 4")
}

//ci:every-broker
func TestAParkedMessageSurvivesLooksAfterTheFix(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]keys{"the default limit": nil, "a policy's limit": {"delivery-limit": 2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.DeclareQueue("error.queue", amqp.Table{"x-queue-type": "quorum"})
			s.declare("orders")
			if policy != nil {
				s.SetPolicy("limit", "^error", 1, policy)
			} else if !s.AtLeast(4, 0) {
				s.expect()
				return
			}

			s.fix(s.expect("danger delivery-limit error.queue"))

			s.expect()
			s.send("error.queue", 1, "parked")
			for range 25 {
				testbroker.Eventually(t, "the message is back", func() bool { return s.look("error.queue") })
			}
		})
	}
}

//ci:every-broker
func TestANegativeDeliveryLimitMeansNoneOnlyFromRabbitMQ4(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.DeclareQueue("error.queue", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": -1})
	s.declare("orders")

	if s.AtLeast(4, 0) {
		s.expect()
	} else {
		assert.Equal(t, doctor.DeliveryLimit, s.expect("danger delivery-limit error.queue").Findings[0].Kind)
	}
}
