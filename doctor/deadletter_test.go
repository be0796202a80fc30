package doctor_test

import (
	"errors"
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/testbroker"
)

func TestAMessagePastTheDeliveryLimitIsKeptAfterTheFixDespiteACatchAllPolicy(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.DeclareQueue("orders", amqp.Table{"x-queue-type": "quorum"})
	s.declare("orders")
	s.SetPolicy("catch-all", "^[^.]*$", 1, keys{"delivery-limit": 2})
	s.SetPolicy("without-effect", "^orders$", 0, keys{"dead-letter-exchange": "dlx_exchange", "dead-letter-routing-key": "dlx.route"})
	exhaust := func(body string) {
		s.send("orders", 1, body)
		for range 3 {
			testbroker.Eventually(t, "the message is back", func() bool { return s.look("orders") })
		}
		s.AwaitDepth("orders", 0)
	}
	exhaust("before the fix")

	s.fix(s.expect("danger no-dead-letter-route orders"))

	exhaust("after the fix")
	assert.Equal(t, "after the fix", string(s.Take("dlx_queue", 1)[0].Body))
	s.expect()
}

func TestAQueueThatIsQuorumByTheVirtualHostsDefaultNeedsADeadLetterRoute(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	if !s.AtLeast(4, 0) {
		t.Skip("this version has no default delivery limit")
	}
	s.Request(http.MethodPut, "vhosts/{vhost}", keys{"default_queue_type": "quorum"})
	s.DeclareQueue("orders", nil)
	s.declare("orders")

	s.fix(s.expect("danger no-dead-letter-route orders"))

	s.expect()
	s.send("orders", 1, "order")
	for range 21 {
		testbroker.Eventually(t, "the message is back", func() bool { return s.look("orders") })
	}
	assert.Equal(t, "order", string(s.Take("dlx_queue", 1)[0].Body))
}

//ci:every-broker
func TestAWorkQueueNeedsADeadLetterRouteOnlyIfTheBrokerRemovesMessages(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.DelayedRetry = nil
	for name, arguments := range map[string]amqp.Table{
		"plain":    nil,
		"refusing": {"x-max-length": 5, "x-overflow": "reject-publish"},
		"dropping": {"x-max-length": 5},
		"expiring": {"x-message-ttl": hour},
		"quorum":   {"x-queue-type": "quorum"},
		"stream":   {"x-queue-type": "stream"},
	} {
		s.DeclareQueue(name, arguments)
	}
	s.declare("plain")
	quorum := "warning no-dead-letter-route quorum"
	if s.AtLeast(4, 0) {
		quorum = "danger no-dead-letter-route quorum"
	}
	// They may be somebody else's, who wants them to drop messages.
	s.expect(quorum, "warning no-dead-letter-route dropping", "warning no-dead-letter-route expiring")

	s.config.WorkQueues = []string{"plain", "refusing", "dropping", "expiring", "quorum", "stream"}
	s.expect(quorum, "danger no-dead-letter-route dropping", "danger no-dead-letter-route expiring")

	s.settings.BrokerReject = true
	s.fix(s.expect(each("danger no-dead-letter-route", "plain", "refusing", "dropping", "expiring", "quorum")...))
	s.expect()
}

//ci:every-broker
func TestADeadLetterRouteThatLeadsOnlyBackLosesMessages(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.DelayedRetry, s.config.WorkQueues = nil, []string{"keyed", "keyless"}
	s.DeclareQueue("keyed", amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "keyed"})
	s.DeclareQueue("keyless", amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": ""})
	s.declare("keyed")
	for _, queue := range s.config.WorkQueues {
		s.Publish("", queue, amqp.Publishing{})
		s.AwaitDepth(queue, 0)
	}

	for _, finding := range s.expect(each("danger missing-binding", "keyed", "keyless")...).Findings {
		assert.Contains(t, finding.Cause, "only back")
	}
}

func TestAQuorumQueueThatMayBeAnybodysIsAWarningUntilItIsNamed(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.DeclareQueue("legacy", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 5})

	assert.Empty(t, s.expect("warning no-dead-letter-route legacy").Changes())

	s.config.WorkQueues = []string{"legacy"}
	s.expect("danger no-dead-letter-route legacy")
}

func TestArgumentsThatOutrankADeadLetterPolicyAreNamed(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.SetPolicy("same", "^orders$", 0, keys{"dead-letter-exchange": "dlx_exchange", "dead-letter-routing-key": "dlx.route"})
	s.expect()

	s.SetPolicy("company", "^orders$", 1, keys{"dead-letter-exchange": "company.dead"})
	assert.Equal(t, `Its argument x-dead-letter-exchange is "dlx_exchange", which outranks the dead-letter route of policy "company".`,
		s.expect("warning policy-outranked orders").Findings[0].Cause)
}

func TestADeadLetterRouteOfTheUsersOwnMustEndInAQueue(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.DeclareQueue("orders", amqp.Table{"x-dead-letter-exchange": "dead", "x-dead-letter-routing-key": "dead.orders.eu"})
	s.declare("orders")
	s.expect("danger missing-exchange orders")

	s.DeclareQueue("kept", nil)
	s.Bind("dead", "topic", "dead.*", "kept")
	s.expect("danger missing-binding orders")

	s.Bind("dead", "topic", "#.orders.*", "kept")
	s.expect()

	s.unbind("dead", "#.orders.*", "kept")
	s.Bind("unrouted", "fanout", "", "kept")
	s.Request(http.MethodPut, "policies/{vhost}/alternate",
		keys{"pattern": "^dead$", "apply-to": "exchanges", "definition": keys{"alternate-exchange": "unrouted"}})
	s.expect()
}

func TestADeadLetterRouteThatNeedsTheRoutingKeyNeedsAReturnExchange(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"argument", "policy"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.DeclareQueue("kept", nil)
			s.settings.Topology.DeadLetterArguments = false
			for work, kind := range map[string]string{"orders": "direct", "emails": "fanout"} {
				s.Bind(work+".dead", kind, "placed", "kept")
				if source == "argument" {
					s.DeclareQueue(work, amqp.Table{"x-dead-letter-exchange": work + ".dead"})
				} else {
					s.SetPolicy(work, "^"+work+"$", 0, keys{"dead-letter-exchange": work + ".dead"})
				}
				s.declare(work)
				s.Bind("events", "topic", "placed", work)
			}
			if source == "argument" {
				// The preset sees arguments, and keeps the key unasked.
				s.expect()
				s.Request(http.MethodDelete, "exchanges/{vhost}/orders.return", nil)
				s.expect("danger missing-exchange orders", "danger routing-key-lost orders")
				return
			}
			assert.Contains(t, s.expect("danger routing-key-lost orders").Findings[0].Mend, "topology.keep-routing-key")

			s.settings.Topology.KeepRoutingKey = true
			s.declare("orders")
			s.expect()
		})
	}
}

func TestEachKeyThatReachesAQueueMustLeadOnFromItsDeadLetterExchange(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.DelayedRetry = nil
	s.DeclareQueue("kept", nil)
	var findings []string
	for queue, c := range map[string]struct{ source, key, deadLetter, deadKey, finding string }{
		"other-key":     {"topic", "order.placed", "direct", "", "danger"},
		"same-key":      {"direct", "order.placed", "direct", "order.placed", ""},
		"by-name":       {"", "", "direct", "by-name", ""},
		"not-by-name":   {"", "", "direct", "", "danger"},
		"wider":         {"topic", "order.*", "topic", "order.#", ""},
		"narrower":      {"topic", "order.#", "topic", "order.*", "warning"},
		"some-of-many":  {"topic", "order.*", "direct", "order.placed", "warning"},
		"none-of-many":  {"topic", "order.*", "direct", "", "danger"},
		"any-key":       {"fanout", "", "direct", "", "warning"},
		"any-key-taken": {"fanout", "", "topic", "#", ""},
	} {
		s.Bind(queue+".dead", c.deadLetter, c.deadKey, "kept")
		s.DeclareQueue(queue, amqp.Table{"x-dead-letter-exchange": queue + ".dead"})
		if c.source != "" {
			s.Bind(queue+".events", c.source, c.key, queue)
		}
		s.config.WorkQueues = append(s.config.WorkQueues, queue)
		if c.finding != "" {
			findings = append(findings, c.finding+" missing-binding "+queue)
		}
	}
	s.declare(s.config.WorkQueues...)

	s.expect(findings...)
}

func TestAKeyThatLeadsOnOnlyWithCertainHeadersIsInDoubt(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.DelayedRetry = nil
	s.DeclareQueue("kept", nil)
	s.Bind("dead", "direct", "other", "kept")
	s.Do(func(channel *amqp.Channel) error {
		return errors.Join(
			channel.ExchangeBind("amq.headers", "orders", "dead", false, nil),
			channel.QueueBind("kept", "", "amq.headers", false, amqp.Table{"region": "eu"}))
	})
	s.DeclareQueue("orders", amqp.Table{"x-dead-letter-exchange": "dead"})
	s.config.WorkQueues = []string{"orders"}
	s.declare("orders")

	s.expect("warning missing-binding orders")
}

func TestAHeadersBindingIsNotTakenToMatch(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.DeclareQueue("orders", amqp.Table{"x-dead-letter-exchange": "amq.headers", "x-dead-letter-routing-key": "dead"})
	s.DeclareQueue("kept", nil)
	s.declare("orders")
	bind := func(arguments amqp.Table) {
		s.Do(func(channel *amqp.Channel) error {
			return channel.QueueBind("kept", "", "amq.headers", false, arguments)
		})
	}

	bind(amqp.Table{"region": "eu"})
	s.expect("warning missing-binding orders")

	bind(nil)
	s.expect()
}
