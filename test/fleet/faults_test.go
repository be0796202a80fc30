package fleet

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

//ci:every-broker
func TestAPauseOutlivesTheDeletionOfAllThatTheFleetDeclares(t *testing.T) {
	onBothSubscribers(t, func(t *testing.T, s *service) {
		first := s.startReplicas(1)[0]
		s.pause()
		s.send(s.work, 5)

		s.Do(func(channel *amqp091.Channel) error {
			return channel.ExchangeDelete(s.settings.Fleet.Prefix, false, false)
		})
		for _, stream := range []transport.Stream{transport.Log, transport.Roster, transport.Orders} {
			s.DeleteQueue(stream.Name(s.settings.Fleet.Prefix))
		}

		first.awaitLog(t, "Cannot read the fleet's orders")
		s.assertStill(0)
		assert.NoError(t, first.Health())
		testbroker.Eventually(t, "the pause is stored again", func() bool {
			standing, _ := s.operator.Orders(t.Context())
			return len(standing) == 1
		})
		s.start()
		s.awaitStates(fleet.Paused, fleet.Paused)
		s.assertStill(0)
		s.resume()
		s.awaitCalls(s.work, 5)
	})
}

func TestConsumingGoesOnWhileTheFleetsQueuesAreFull(t *testing.T) {
	onBothSubscribers(t, func(t *testing.T, s *service) {
		for _, stream := range transport.Streams {
			name := stream.Name(s.settings.Fleet.Prefix)
			// A stream refuses nothing, so these are classic queues.
			s.DeclareQueue(name, amqp091.Table{"x-max-length": int64(0), "x-overflow": "reject-publish"})
		}
		s.settings.BrokerTimeout = 5 * time.Second
		r := s.start()
		s.send(s.work, 5)

		s.awaitCalls(s.work, 5)
		r.awaitLog(t, "Cannot announce this replica", "refused")
		assert.NoError(t, r.Health())
		_, err := s.newOperator(5*time.Second).Pause(t.Context(), s.work, byAna)
		assert.ErrorContains(t, err, "the order could not be stored")
	})
}

func TestMalformedAndOversizedMessagesAreIgnoredAndLogged(t *testing.T) {
	s := onSharedBroker(t)
	r, prefix := s.startReplicas(1)[0], s.settings.Fleet.Prefix
	s.pause()
	question := orders.Question{}.Type()
	s.Publish(prefix, string(transport.Orders), amqp091.Publishing{Type: orders.Snapshot{}.Type(), Body: []byte(`{"orders": [{}]}`)})
	s.Publish(prefix, transport.Everyone,
		amqp091.Publishing{Type: "spillway.claim.v1", Body: []byte(`{"instance": "x", "wants": {"queue a": -1}}`)},
		amqp091.Publishing{Type: question, Body: []byte(`{"id": "q", "order": {"action": "resume"`)},
		amqp091.Publishing{Type: question, Body: make([]byte, transport.MaxSize+1)})
	for _, cause := range []string{"needs an action", "a want is not", "unexpected end", "the limit is"} {
		r.awaitLog(t, "is ignored", cause)
	}

	// Another listener answers each question with nonsense.
	connection, err := amqp091.Dial(s.URL)
	require.NoError(t, err)
	defer connection.Close()
	channel, err := connection.Channel()
	require.NoError(t, err)
	inbox, err := channel.QueueDeclare("", false, true, true, false, nil)
	require.NoError(t, err)
	require.NoError(t, channel.QueueBind(inbox.Name, transport.Everyone, prefix, false, nil))
	questions, err := channel.Consume(inbox.Name, "", true, false, false, false, nil)
	require.NoError(t, err)
	go func() {
		for d := range questions {
			var q orders.Question
			_ = json.Unmarshal(d.Body, &q)
			for _, body := range [][]byte{[]byte(`{"instance": "x", "replica": {"queues": 7}}`), make([]byte, transport.MaxSize+1)} {
				_ = channel.Publish(prefix, transport.To(q.ID), false, false, amqp091.Publishing{Type: "spillway.answer.v1", Body: body})
			}
		}
	}()
	status := s.await("both answers have been ignored", func(fleet.Status) bool {
		warnings := strings.Join(s.warnings, "\n")
		return strings.Contains(warnings, "answer.v1 is malformed") && strings.Contains(warnings, "answer.v1 has 1048577 bytes")
	})
	require.Len(t, status.Replicas, 1)
	assert.Equal(t, fleet.Paused, s.workOf(status.Replicas[0]).State)
}

func TestAnOrderGivenDuringALostConnectionIsReadBeforeConsumingResumes(t *testing.T) {
	onBothSubscribers(t, func(t *testing.T, s *service) {
		if s.isStock && os.Getenv("GORACE") != testbroker.NoRaceReports {
			testbroker.RunInChildProcess(t, "GORACE="+testbroker.NoRaceReports, "AMQP_URL="+s.URL)
			return
		}
		s.startReplicas(1)
		proxy := testbroker.NewProxy(t, s.URL)
		s.config.Connection.AmqpURI = proxy.URL
		s.startReplicas(1)
		proxy.Down()
		s.awaitStates(fleet.Running)
		testbroker.Eventually(t, "the broker has dropped its consumer", func() bool { return s.Inspect(s.work).Consumers == 1 })
		s.pause()
		s.send(s.work, 40)

		proxy.Up()

		s.awaitStates(fleet.Paused, fleet.Paused)
		testbroker.Eventually(t, "it consumes again", func() bool { return s.Inspect(s.other).Consumers == 2 })
		s.assertStill(0)
	})
}

func TestAPauseCanBeEndedAfterTheStreamOfOrdersHasLostItsBinding(t *testing.T) {
	s := onSharedBroker(t)
	s.startReplicas(1)
	s.pause()
	s.send(s.work, 5)
	prefix := s.settings.Fleet.Prefix
	s.Do(func(channel *amqp091.Channel) error {
		return channel.QueueUnbind(transport.Orders.Name(prefix), string(transport.Orders), prefix, nil)
	})

	s.resume()

	s.awaitCalls(s.work, 5)
}

func TestAReplicaThatMayNotOpenItsInboxIsShownAsSilent(t *testing.T) {
	s, v := inOwnVirtualHost(t)
	s.asUser(v, `^spillway-test\.|^spillway\.fleet(\.(orders|log|roster))?$`, `.*`)
	s.start()

	status := s.await("the replica is listed", func(status fleet.Status) bool { return len(status.Replicas) == 1 })

	assert.True(t, status.Replicas[0].Silent)
	assert.Contains(t, status.Replicas[0].FleetError, "ACCESS_REFUSED")
}

// asUser has later replicas log in as a new user with these patterns of permission.
func (s *service) asUser(v *testbroker.VirtualHost, configure, use string) {
	v.Request(http.MethodPut, "users/"+v.VirtualHost, map[string]string{"password": "secret", "tags": ""})
	v.Request(http.MethodPut, "permissions/{vhost}/"+v.VirtualHost, map[string]string{"configure": configure, "write": use, "read": use})
	s.config.Connection.AmqpURI = strings.Replace(s.URL, "guest:guest", v.VirtualHost+":secret", 1)
}

func inOwnVirtualHost(t *testing.T) (*service, *testbroker.VirtualHost) {
	t.Parallel()
	v := testbroker.NewVirtualHost(t)
	s := newService(t, v.Client)
	s.settings.Fleet.Prefix = ""
	s.operator = s.newOperator(testbroker.Patience)
	return s, v
}

func TestConsumingGoesOnAtTheWholeLimitWhereTheFleetIsForbidden(t *testing.T) {
	for _, isStock := range []bool{false, true} {
		t.Run(fmt.Sprint("stock ", isStock), func(t *testing.T) {
			s, v := inOwnVirtualHost(t)
			s.isStock, s.settings.RateLimit, s.settings.RateLimitScope = isStock, 100, preset.ScopeFleet
			s.settings.BrokerTimeout = time.Hour // A refusal is not waited out.
			s.asUser(v, `^spillway-test\.`, `^spillway-test\.|^amq\.default$`)
			r := s.start()
			s.send(s.work, 20)

			s.awaitCalls(s.work, 20)
			r.awaitLog(t, "Cannot read the fleet's orders", "ACCESS_REFUSED", "spillway.fleet.orders")
			assert.NoError(t, r.Health())
		})
	}
}

func TestDefinitionsAndTheListedPermissionsAreEnoughForAUserWhoDeclaresNothing(t *testing.T) {
	s, v := inOwnVirtualHost(t)
	s.settings.Topology.Declare = false
	definitions, err := preset.Definitions(s.config, s.settings, []string{s.work, s.other})
	require.NoError(t, err)
	v.Request(http.MethodPost, "definitions/{vhost}", json.RawMessage(definitions))
	s.asUser(v, `^spillway\.fleet\.inbox\.`, `^spillway-test\.|^spillway\.fleet`)
	s.startReplicas(1)
	s.URL = s.config.Connection.AmqpURI
	s.operator = s.newOperator(testbroker.Patience)

	result, err := s.operator.Pause(t.Context(), s.work, byAna)

	require.NoError(t, err)
	assert.NoError(t, result.LogErr)
	require.Len(t, result.Obeyed, 1)
	assert.Empty(t, result.Obeyed[0].FleetError)
	assert.Empty(t, s.warnings)
}

func TestReplicasCanBeToldApartInTheManagementAPI(t *testing.T) {
	s, v := inOwnVirtualHost(t)
	s.startReplicas(1)
	s.isStock = true
	s.startReplicas(1)

	for _, r := range s.status().Replicas {
		testbroker.Eventually(t, "the API lists the replica's consumers and connections", func() bool {
			var connections []struct {
				Properties map[string]any `json:"client_properties"`
			}
			require.NoError(t, json.Unmarshal(v.Request(http.MethodGet, "vhosts/{vhost}/connections", nil), &connections))
			for _, c := range connections {
				if p := c.Properties; p["instance"] == r.Instance && p["connection_name"] == "fleet.test: subscriber" {
					assert.Equal(t, []any{"ledger", "v1.4.0", r.Host}, []any{p["service"], p["service_version"], p["host"]})
					return strings.Count(string(v.Request(http.MethodGet, "consumers/{vhost}", nil)), `"spillway-`+r.Instance+`"`) == 2
				}
			}
			return false
		})
	}
}

//ci:every-broker
func TestAPauseHoldsThroughAKilledBrokerAndIsReadInAMemoryAlarm(t *testing.T) {
	testbroker.Slow(t)
	t.Parallel()
	node := testbroker.Private(t)
	s := newService(t, testbroker.Connect(t, node.URL()))
	first := s.startReplicas(1)[0]
	s.send(s.work, 1)
	s.awaitCalls(s.work, 1)
	s.pause()
	s.send(s.work, 40)
	time.Sleep(8 * time.Second) // A broker that is killed right after declaring a replicated queue can leave it broken.

	node.Kill()
	first.stop() // It would store the order again.
	require.NoError(t, node.Start())
	second := s.start()
	s.assertStill(1)
	s.awaitStates(fleet.Paused)
	second.stop()

	s.send(s.other, 1)
	_, err := node.Eval("vm_memory_monitor:set_vm_memory_high_watermark(0.00001).")
	require.NoError(t, err)
	s.start()
	s.awaitCalls(s.other, 31)
	assert.Len(t, s.callsOf(s.work), 1)

	_, err = node.Eval("vm_memory_monitor:set_vm_memory_high_watermark(0.6).")
	require.NoError(t, err)
	s.awaitStates(fleet.Paused)
	s.resume()
	s.awaitCalls(s.work, 41)
}

func TestAReplicaWhoseReadingOfTheOrdersStopsWithoutAWordStillObeys(t *testing.T) {
	testbroker.Slow(t)
	t.Parallel()
	node := testbroker.Private(t)
	s := newService(t, testbroker.Connect(t, node.URL()))
	s.settings.BrokerTimeout = 5 * time.Second
	s.startReplicas(1)
	testbroker.Eventually(t, "the channel that follows the orders is frozen", func() bool {
		frozen, err := node.Eval(fmt.Sprintf(`length([sys:suspend(Channel) || Consumer <- ets:tab2list(consumer_created),
			{{resource, _, queue, <<%q>>}, Channel, _} <- [element(1, Consumer)], is_process_alive(Channel)]).`, transport.Orders.Name(s.settings.Fleet.Prefix)))
		require.NoError(t, err)
		return frozen != "0"
	})

	// An operator would also put the order into the replica's inbox.
	bus := transport.New(broker.Config{URI: s.URL, Timeout: testbroker.Patience}, s.settings.Fleet.Prefix)
	defer bus.Close()
	pause := orders.Order{Action: orders.Pause, Queue: s.work, At: time.Now()}
	require.NoError(t, bus.Append(t.Context(), transport.Orders, orders.Snapshot{Orders: []orders.Order{pause}}))
	s.awaitStates(fleet.Paused)
}

func TestAReplicaThatStartsWithoutItsBrokerReadsTheOrdersWhenThatComes(t *testing.T) {
	s := onSharedBroker(t)
	first := s.startReplicas(1)[0]
	s.pause()
	first.stop()
	s.send(s.work, 40)
	proxy := testbroker.NewProxy(t, s.URL)
	proxy.Down()
	s.config.Connection.AmqpURI, s.settings.LazyConnect, s.settings.BrokerTimeout = proxy.URL, true, time.Hour
	s.start().awaitLog(t, "Cannot read the fleet's orders")

	proxy.Up()

	s.assertStill(0)
	s.awaitStates(fleet.Paused)
	for _, d := range s.Take(s.work, 40) {
		assert.False(t, d.Redelivered)
	}
}
