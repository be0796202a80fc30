package doctor_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

const password = "s3cret-word"

// addUser returns a URL with the new user's login. The user may use the queues that permissions matches, if that is set.
func (s *scene) addUser(name, tags, permissions string) string {
	name += "-" + s.VirtualHost.VirtualHost
	s.Request(http.MethodPut, "users/"+name, keys{"password": password, "tags": tags})
	if permissions != "" {
		s.Request(http.MethodPut, "permissions/{vhost}/"+name, keys{"configure": permissions, "read": permissions, "write": permissions})
	}
	return strings.Replace(s.URL, "guest:guest", name+":"+password, 1)
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

// proxy passes requests on to the management API.
func (s *scene) proxy() http.Handler {
	target, err := url.Parse(s.ManagementURL)
	require.NoError(s.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	return proxy
}

func TestASoundVirtualHostHasNoFindings(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		change func(*preset.Settings)
		queues int
	}{
		"by default": {func(s *preset.Settings) { *s = preset.DefaultSettings() }, 3},
		"with quorum queues, a side queue and a retry exchange": {func(s *preset.Settings) {
			s.Topology.QueueType, s.Topology.RetryExchange, s.CrashLimit = "quorum", "retry", 2
		}, 5},
		"with parking queues for each work queue": {func(s *preset.Settings) {
			s.Topology.Error = preset.Destination{Exchange: "failed", RoutingKey: "{queue}", Queue: "{queue}.failed"}
			s.Topology.DeadLetter = preset.Destination{Exchange: "dead", RoutingKey: "{queue}", Queue: "{queue}.dead"}
		}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			test.change(&s.settings)
			s.declare("orders")
			s.DeclareQueue("theirs", amqp.Table{"x-max-length": 1, "x-expires": hour})
			s.send("theirs", 1, "")
			s.SetPolicy("harmless", ".*", 0, keys{"overflow": "reject-publish"})

			report := s.expect()

			assert.NoError(t, report.Err())
			report.WaitQueues = nil // The console's tests cover these.
			assert.Equal(t, doctor.Report{VirtualHost: s.VirtualHost.VirtualHost, Queues: test.queues, Findings: []doctor.Finding{}}, report)
		})
	}
}

func TestSpillwaysOwnDefinitionsHaveNoFindingsEvenUnderAPolicyThatTheyOutrank(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.CrashLimit = 2
	topology := &s.settings.Topology
	topology.Declare, topology.QueueType, topology.RetryExchange = false, "quorum", "retry"
	topology.KeepRoutingKey, topology.Priorities, topology.PolicyPriority = true, true, 5
	definitions, err := preset.Definitions(watermillamqp.NewDurableQueueConfig(s.URL), s.settings, []string{"orders"})
	require.NoError(t, err)

	s.Request(http.MethodPost, "definitions", json.RawMessage(definitions))

	s.expect()
	s.SetPolicy("outranked", `\.|_`, 4, keys{"expires": hour})
	s.expect()
}

func TestAVirtualHostWithoutSpillwaysQueuesGetsNoCleanBill(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.DeclareQueue("theirs", nil)

	report, err := doctor.Check(t.Context(), s.config)

	require.NoError(t, err)
	assert.Equal(t, []string{"unknown not-checked "}, summarise(report))
	assert.ErrorContains(t, report.Err(), "none of Spillway's queues")
}

func TestNamedQueuesSetTheScope(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders", "emails")
	s.DeclareQueue("kept", amqp.Table{"x-message-ttl": hour})
	s.SetPolicy("short", `\.wait\.`, 0, keys{"message-ttl": 1000})
	s.config.WorkQueues, s.config.ParkingQueues = []string{"orders", "odrers"}, []string{"kept"}

	s.expect("danger messages-expire orders.wait.1h", "danger messages-expire kept", "danger missing-queue odrers")
}

func TestAWaitQueueThatIsNamedAsAWorkQueueIsStillChecked(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders", "emails")
	s.SetPolicy("short", `\.wait\.`, 0, keys{"message-ttl": 1000})
	s.config.WorkQueues = []string{"orders.wait.1h"}

	s.expect("danger messages-expire orders.wait.1h")
}

func TestAFixThatMayNotBindNamesThePermissions(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.config.URL = s.addUser("onlooker", "policymaker", "^orders")

	for _, harm := range []func(){func() { s.unbind("error.direct", "error", "error.queue") }, func() { s.deleteExchange("error.direct") }} {
		harm()
		err := doctor.Fix(t.Context(), s.config, s.check().Changes())
		assert.ErrorIs(t, err, doctor.ErrAccessRefused)
		assert.ErrorContains(t, err, "configure and read permissions on the exchange")
	}
}

//ci:every-broker
func TestACheckThatIsRefusedSaysWhy(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	for reason, login := range map[string]string{
		"the name or the password is wrong":  strings.Replace(s.URL, "guest:guest", "guest:"+password, 1),
		"needs the management tag":           s.addUser("untagged", "", ".*"),
		"has no permissions in virtual host": s.addUser("stranger", "management", ""),
	} {
		report, err := doctor.Check(t.Context(), doctor.Config{URL: login, ManagementURL: s.ManagementURL})

		require.ErrorIs(t, err, doctor.ErrAccessRefused, reason)
		assert.ErrorContains(t, err, reason)
		assert.NotContains(t, err.Error(), password)
		assert.Zero(t, report)
	}

	s.config.URL += "-typo"
	_, err := doctor.Check(t.Context(), s.config)
	assert.ErrorContains(t, err, "has no virtual host")
}

func TestCredentialsReplaceTheLoginOfTheURL(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.Topology.QueueType = "quorum" // Its messages are counted over AMQP.
	s.declare("orders")
	s.config.URL = strings.Replace(s.URL, "guest:guest", "nobody:"+password, 1)
	s.config.Credentials = func(context.Context) (string, string, error) { return "guest", "guest", nil }
	report, err := doctor.Check(t.Context(), s.config)
	require.NoError(t, err)
	assert.NotContains(t, summarise(report), "unknown not-checked orders")
	assert.NotZero(t, report.Queues)

	s.config.Credentials = func(context.Context) (string, string, error) { return "", "", errors.New("the vault is sealed") }
	_, err = doctor.Check(t.Context(), s.config)
	assert.ErrorContains(t, err, "the vault is sealed")
}

func TestTheManagementTagSeesEveryPolicyAndOnlyAPolicymakerAddsOne(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	s.SetPolicy("short", "^error", 0, keys{"message-ttl": hour})
	s.setOperatorPolicy("idle", "^dlx", 0, keys{"expires": hour})

	for _, tag := range []string{"management", "monitoring"} {
		s.config.URL = s.addUser(tag, tag, ".*")
		report := s.expect("danger messages-expire error.queue", "danger queue-expires dlx_queue")
		err := doctor.Fix(t.Context(), s.config, report.Changes())
		assert.ErrorIs(t, err, doctor.ErrAccessRefused)
		assert.ErrorContains(t, err, "policymaker tag")
	}

	s.addUser("policymaker", "policymaker", ".*")
	s.config.ManagementURL = strings.Replace(s.ManagementURL, "//", "//policymaker-"+s.VirtualHost.VirtualHost+":"+password+"@", 1)
	s.fix(s.check())
	s.expect("danger queue-expires dlx_queue")
}

func TestAnAddressWithNoManagementAPIIsAnError(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	closed := serve(t, http.NotFound)
	closed.Close()
	answering := func(body string) string {
		return serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }).URL
	}
	broker, err := url.Parse(s.URL)
	require.NoError(t, err)

	for name, address := range map[string]string{
		"nothing listens": closed.URL,
		"the AMQP port":   "http://" + broker.Host,
		"no such page":    serve(t, http.NotFound).URL,
		"a web page":      answering("<html>Sign in</html>"),
		"another API":     answering("{}"),
		"a proxy with nothing behind it": serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadGateway)
		}).URL,
	} {
		s.config.ManagementURL = strings.Replace(address, "//", "//ops:"+password+"@", 1)
		report, err := doctor.Check(t.Context(), s.config)

		require.ErrorIs(t, err, doctor.ErrNoManagement, name)
		assert.NotContains(t, err.Error(), password, name)
		assert.Zero(t, report, name)
	}
}

func TestASilentManagementAPIIsWaitedForOnlyUntilTheTimeoutOrTheContextEnds(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.config.ManagementURL = serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }).URL

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := doctor.Check(ctx, s.config)
	assert.Equal(t, context.DeadlineExceeded, err)

	s.config.Timeout = 50 * time.Millisecond
	_, err = doctor.Check(t.Context(), s.config)
	assert.ErrorIs(t, err, doctor.ErrNoManagement)
}

func TestTheManagementAPIMayBeBehindHTTPSAndAPathPrefix(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.declare("orders")
	server := httptest.NewTLSServer(http.StripPrefix("/rabbit", s.proxy()))
	defer server.Close()
	s.config.TLS = server.Client().Transport.(*http.Transport).TLSClientConfig

	for _, path := range []string{"/rabbit", "/rabbit/api/", "/rabbit/#/queues"} {
		s.config.ManagementURL = server.URL + path
		s.expect()
	}
}

func TestWhatCouldNotBeCountedFailsTheCheck(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.Topology.QueueType = "quorum"
	s.declare("orders")
	s.expect()

	unreachable := testbroker.NewProxy(t, s.URL)
	unreachable.Down()
	s.config.URL = unreachable.URL
	report, err := doctor.Check(t.Context(), s.config)

	require.NoError(t, err)
	assert.Equal(t, []string{"unknown not-checked orders"}, summarise(report))
	assert.ErrorContains(t, report.Err(), "could not be counted over AMQP")
}

func TestANodeWithoutStatisticsIsCheckedAllTheSame(t *testing.T) {
	skipUnlessAll(t)
	t.Parallel()
	node := testbroker.PrivateWithPlugins(t, []string{testbroker.Management},
		"management.disable_stats = true", "management_agent.disable_metrics_collector = true")
	s := sceneIn(t, node.NewVirtualHost(t))
	s.declare("orders")
	s.send("orders", 1, "")
	s.SetPolicy("short", "^error", 0, keys{"message-ttl": hour})
	s.setOperatorPolicy("idle", "^dlx", 0, keys{"expires": hour})

	s.expect("danger messages-expire error.queue", "danger queue-expires dlx_queue", "danger no-consumer orders")
}
