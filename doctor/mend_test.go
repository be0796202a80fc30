package doctor_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/doctor"
)

// policiesInForce returns the name of each queue's policy, as the broker has chosen it.
func (s *scene) policiesInForce() map[string]string {
	var queues []struct{ Name, Policy string }
	require.NoError(s.t, json.Unmarshal(s.Request(http.MethodGet, "queues/{vhost}?disable_stats=true", nil), &queues))
	policies := map[string]string{}
	for _, q := range queues {
		policies[q.Name] = q.Policy
	}
	return policies
}

func TestAFixKeepsHarmlessKeysAndTakesNoOtherQueueFromItsPolicy(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders", "orders-eu", "emails")
	s.DeclareQueue("orders.wait.5s", nil)
	s.DeclareQueue("orders.usual.suspects", nil)
	s.SetPolicy("tidy", "^orders", 1, keys{"message-ttl": 1000, "dead-letter-exchange": "amq.fanout"})
	s.SetPolicy("europe", "^orders-eu", 2, keys{"max-length-bytes": 1 << 40, "overflow": "reject-publish"})
	s.SetPolicy("rest", ".*", 0, keys{"overflow": "reject-publish"})
	s.config.WorkQueues = []string{"orders"}
	want := s.policiesInForce()

	report := s.expect("danger messages-expire orders.wait.1h", "warning policy-outranked orders")
	s.fix(report)

	assert.Equal(t, keys{"dead-letter-exchange": "amq.fanout", "overflow": "reject-publish"}, report.Changes()[0].Policy.Definition)
	want["orders.wait.1h"] = "spillway-shield-tidy"
	assert.Equal(t, want, s.policiesInForce())
}

func TestAFixCanBeRepeatedAndReplacesNoPolicy(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.SetPolicy("tidy", "^error", 1, keys{"message-ttl": hour})
	report := s.check()
	s.fix(report)
	s.fix(report)

	s.SetPolicy("spillway-shield-tidy", "^theirs", 9, keys{"max-length": 1})
	assert.ErrorContains(t, doctor.Fix(t.Context(), s.config, report.Changes()), "another policy now has that name")

	s.fix(s.check())
	assert.Equal(t, "spillway-shield-tidy-2", s.policiesInForce()["error.queue"])
	assert.Contains(t, string(s.Request(http.MethodGet, "policies/{vhost}/spillway-shield-tidy", nil)), "^theirs")
}

func TestAFixReachesManyQueuesAndOddNames(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.DelayedRetry = nil
	s.declare("orders")
	s.config.WorkQueues = []string{"a/b c+(d)?#%", "bestellungen-größe", "red\x1b[31m"}
	for i := range 60 {
		s.config.WorkQueues = append(s.config.WorkQueues, fmt.Sprint("tenant-", i))
	}
	for _, queue := range s.config.WorkQueues {
		s.DeclareQueue(queue, amqp.Table{"x-message-ttl": hour})
	}
	s.settings.Topology.RetryExchange = "re/try"

	report := s.check()
	s.fix(report)

	s.expect()
	for _, change := range report.Changes() {
		assert.NotContains(t, change.String(), "\x1b")
	}
}

func TestAFixOutranksAPatternWithFlagsLookaheadAndAlternatives(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.SetPolicy("tidy", `(?i)^(?!amq\.)(ORDERS\.|error\.)|^dlx`, 1_000_000, keys{"expires": hour})

	s.fix(s.expect(each("danger queue-expires", "orders.wait.1h", "error.queue", "dlx_queue")...))
	s.expect()
}
