package doctor_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/internal/testbroker"
)

// applied is what the broker applies to a queue, by its own records.
type applied struct {
	Policy, OperatorPolicy string
	Definition             keys
}

func (s *scene) applied() (byQueue map[string]applied) {
	answer, err := s.Node.Eval(fmt.Sprintf(`Name = fun(undefined) -> <<>>; (P) -> proplists:get_value(name, P) end, `+
		`Keys = fun(undefined) -> #{}; (D) -> rabbit_data_coercion:to_map(D) end, `+
		`binary_to_list(base64:encode(iolist_to_binary(rabbit_json:encode(maps:from_list([{element(4, amqqueue:get_name(Q)), #{`+
		`policy => Name(amqqueue:get_policy(Q)), operatorpolicy => Name(amqqueue:get_operator_policy(Q)), `+
		`definition => Keys(rabbit_policy:effective_definition(Q))}} || Q <- rabbit_amqqueue:list(<<%q>>)]))))).`, s.VirtualHost.VirtualHost))
	require.NoError(s.t, err)
	decoded, err := base64.StdEncoding.DecodeString(strings.Trim(answer, `"`))
	require.NoError(s.t, err)
	require.NoError(s.t, json.Unmarshal(decoded, &byQueue))
	return byQueue
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomPolicy has few priorities and broad patterns, so that ties are common.
func (s *scene) randomPolicy(random *rand.Rand, operator bool) keys {
	parts := []keys{
		{"message-ttl": hour}, {"expires": hour}, {"max-length": 1000}, {"max-length-bytes": 1 << 30},
		{"delivery-limit": 5}, {"max-in-memory-length": 10}, {"max-in-memory-bytes": 1 << 20},
	}
	targets := []string{"all", "queues", "queues"}
	if s.AtLeast(3, 13) {
		parts = append(parts, keys{"target-group-size": 1}, keys{"queue-version": 2}, keys{"overflow": "reject-publish"}, keys{"overflow": "drop-head"})
		targets = append(targets, "classic_queues", "quorum_queues", "streams")
	}
	if !s.AtLeast(4, 0) && (!operator || s.AtLeast(3, 13)) {
		parts = append(parts, keys{"ha-mode": "all"})
	}
	if !operator {
		parts = append(parts, keys{"max-age": "1D"}, keys{"queue-mode": "lazy"}, keys{"dead-letter-exchange": "amq.fanout"})
		targets = append(targets, "exchanges")
	}
	definition := keys{}
	for range 1 + random.IntN(2) {
		maps.Copy(definition, pick(random, parts...))
	}
	return keys{
		"pattern":  pick(random, ".*", "", "^error", `\.`, "queue$", `^(?!orders)`, "(?i)^DLX", "^orders$|log"),
		"priority": pick[any](random, -1, 0, 1, 1, 1.25, 1.5, 2), "apply-to": pick(random, targets...), "definition": definition,
	}
}

//ci:every-broker
func TestTheDoctorAgreesWithTheBrokerOnRandomPolicies(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.DeclareQueue("dlx_queue", amqp.Table{"x-queue-type": "quorum"})
	s.DeclareQueue("log", amqp.Table{"x-queue-type": "stream"})
	s.declare("orders")
	random := rand.New(rand.NewPCG(3, 13))
	operatorPriorities := map[string]any{}
	var comparisons, doubts int

	for round := range 60 {
		// Each round replaces one of four policies, and two of five operator policies.
		s.Request(http.MethodPut, fmt.Sprint("policies/{vhost}/policy-", round%4), s.randomPolicy(random, false))
		for range 2 {
			name, policy := fmt.Sprint("operator-", random.IntN(5)), s.randomPolicy(random, true)
			operatorPriorities[name] = policy["priority"]
			s.Request(http.MethodPut, "operator-policies/{vhost}/"+name, policy)
		}

		beliefs, err := doctor.Beliefs(t.Context(), s.config)
		require.NoError(t, err)
		truth := s.applied()
		require.Len(t, beliefs, len(truth))
		for queue, actual := range truth {
			belief := beliefs[queue]
			require.Equal(t, actual.Policy, belief.Policy, "round %d, queue %s", round, queue)
			require.Contains(t, belief.OperatorPolicies, actual.OperatorPolicy, "round %d, queue %s", round, queue)
			for _, candidate := range belief.OperatorPolicies {
				require.Equal(t, operatorPriorities[actual.OperatorPolicy], operatorPriorities[candidate], "only a tie leaves a doubt")
			}
			comparisons, doubts = comparisons+1, doubts+min(len(belief.OperatorPolicies)-1, 1)
		}

		found := summarise(s.check())
		for _, queue := range []string{"error.queue", "dlx_queue"} {
			for key, kind := range map[string]string{"message-ttl": "messages-expire", "expires": "queue-expires"} {
				harmed, reported := truth[queue].Definition[key] != nil, slices.Contains(found, "danger "+kind+" "+queue)
				inDoubt := len(beliefs[queue].OperatorPolicies) > 1
				require.True(t, harmed == reported || reported && inDoubt, "round %d: %s has %v, and the findings are %v", round, queue, truth[queue], found)
			}
		}
	}
	t.Logf("%d comparisons, %d of them ties", comparisons, doubts)
}

//ci:every-broker
func TestAnOperatorPolicyThatTheBrokerPassesOverHidesNoDanger(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.setOperatorPolicy("tidy", "^error", 1, keys{"message-ttl": hour})
	s.setOperatorPolicy("memory", "^error", 2, keys{"max-in-memory-length": 10})

	if s.applied()["error.queue"].OperatorPolicy == "tidy" {
		s.expect("danger messages-expire error.queue")
	} else {
		s.expect()
	}
}

//ci:every-broker
func TestOfOperatorPoliciesThatTieTheWorseIsAssumed(t *testing.T) {
	t.Parallel()
	for _, names := range [][]string{{"a", "b"}, {"b", "a"}} {
		s := newScene(t)
		s.declare("orders")
		harmful, harmless := names[0], names[1]
		s.setOperatorPolicy(harmful, `\.wait\.`, 1, keys{"message-ttl": 1000})
		s.setOperatorPolicy(harmless, `\.wait\.`, 1, keys{"message-ttl": 2 * hour})

		switch {
		case !s.AtLeast(4, 0):
			assert.Contains(t, s.expect("danger messages-expire orders.wait.1h").Findings[0].Cause, "may or may not have chosen")
		case s.applied()["orders.wait.1h"].OperatorPolicy == harmful:
			s.expect("danger messages-expire orders.wait.1h")
		default:
			s.expect()
		}
	}
}

//ci:every-broker
func TestAFixOutranksAPriorityThatIsAFraction(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.Request(http.MethodPut, "policies/{vhost}/tidy", keys{"pattern": "^error", "priority": 1.5, "definition": keys{"message-ttl": hour}})

	report := s.expect("danger messages-expire error.queue")
	s.fix(report)

	s.expect()
	assert.Equal(t, 2, report.Changes()[0].Policy.Priority)
}

//ci:every-broker
func TestAFixCopiesNoKeyThatAnUpgradeHasOutdated(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	if s.AtLeast(4, 0) {
		// The API refuses such a policy, but an upgrade keeps it. Setting another has the broker apply both.
		_, err := s.Node.Eval(fmt.Sprintf(`rabbit_db_rtparams:set(<<%q>>, <<"policy">>, <<"mirror">>, [{<<"pattern">>, <<"^error">>}, `+
			`{<<"priority">>, 0}, {<<"apply-to">>, <<"all">>}, {<<"definition">>, [{<<"ha-mode">>, <<"all">>}, `+
			`{<<"queue-master-locator">>, <<"client-local">>}, {<<"message-ttl">>, %d}]}]), ok.`, s.VirtualHost.VirtualHost, hour))
		require.NoError(t, err)
		s.SetPolicy("other", "^other$", 0, keys{"max-length": 1})
	} else {
		s.SetPolicy("mirror", "^error", 0, keys{"ha-mode": "all", "message-ttl": hour})
	}

	s.fix(s.expect("danger messages-expire error.queue"))

	s.expect()
	assert.Equal(t, !s.AtLeast(4, 0), s.applied()["error.queue"].Definition["ha-mode"] != nil, "the queue is still mirrored")
}

func TestDurationsAreWrittenInWords(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	after := regexp.MustCompile(`after (.*)\.$`)
	for milliseconds, want := range map[int64]string{
		168 * hour: "7 days", 1.5 * hour: "1 hour 30 minutes", 1500: "1 second 500 milliseconds", 0: "0 seconds",
	} {
		s.SetPolicy("tidy", "^error", 0, keys{"message-ttl": milliseconds})
		assert.Equal(t, want, after.FindStringSubmatch(s.check().Findings[0].Cost)[1])
	}
}

//ci:every-broker
func TestAVirtualHostAtItsLimitOfQueuesIsFound(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.config.URL = s.addUser("onlooker", "management", ".*")
	limitTo := func(queues int) { s.Request(http.MethodPut, "vhost-limits/{vhost}/max-queues", keys{"value": queues}) }
	for _, roomy := range []int{-1, 5} {
		limitTo(roomy)
		s.expect()
	}

	limitTo(4)

	assert.Equal(t, "It has 4 queues, and its max-queues is 4.", s.expect("danger queue-limit ").Findings[0].Cause)
}

//ci:every-broker
func TestAQueueThatIsListedAsDownIsNotTakenToHaveNoPolicy(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	if s.AtLeast(4, 0) || !s.AtLeast(3, 13) {
		t.Skip("only this version lists a queue so while its node starts")
	}
	node := testbroker.PrivateWithPlugins(t, []string{testbroker.Management})
	s = sceneIn(t, node.NewVirtualHost(t))
	s.declare("orders")
	s.SetPolicy("tidy", "^error", 0, keys{"message-ttl": hour})
	setBootState := func(state string) {
		_, err := node.Eval(fmt.Sprintf("persistent_term:put({rabbit_boot_state, boot_state}, %s).", state))
		assert.NoError(t, err)
	}
	// The boot ends between the list of queues and their counts.
	setBootState("core_started")
	proxy := s.proxy()
	s.config.ManagementURL = serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "operator-policies") {
			setBootState("ready")
		}
		proxy.ServeHTTP(w, r)
	}).URL

	assert.Contains(t, summarise(s.check()), "unknown not-checked error.queue")
}
