package errorqueue_test

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
)

// node is a broker that the tests below reconfigure, one after another.
type node struct{ *testbroker.Node }

func TestOnABrokerOfItsOwn(t *testing.T) {
	if os.Getenv("SPILLWAY_TEST_ALL") != "1" {
		t.Skip("slow: set SPILLWAY_TEST_ALL=1")
	}
	t.Parallel()
	n := node{testbroker.Private(t)}
	t.Run("a message over a lowered size limit is kept and the rest go once", n.testSizeLimit)
	t.Run("a queue whose leader is silent is not reported as empty", n.testSilentLeader)
	t.Run("exports by a user who may only read are whole or fail", n.testReadOnlyUser)
	t.Run("under a short consumer timeout", n.testConsumerTimeout)
}

func (n node) scene(t *testing.T, arguments amqp.Table) *scene {
	return newSceneOn(t, testbroker.Connect(t, n.URL()), arguments)
}

func (n node) eval(t *testing.T, format string, args ...any) {
	output, err := n.Eval(fmt.Sprintf(format, args...))
	require.NoError(t, err, output)
}

func (n node) testSizeLimit(t *testing.T) {
	s := n.scene(t, classic)
	bodies := s.parkNumbered(100)
	s.park(parked(s.work, "boom", strings.Repeat("x", 20_000)), parked(s.work, "boom", "behind"))
	large := s.list(all)[100].ID
	n.eval(t, "application:set_env(rabbit, max_message_size, 10000), persistent_term:put(max_message_size, 10000).")

	report := s.replay(all, errorqueue.ReplayOptions{})

	assert.Equal(t, []errorqueue.Kept{{Reason: errorqueue.ErrTooLarge, IDs: []string{large}}}, report.Kept)
	assert.Equal(t, append(bodies, "behind"), s.takeBodies(s.work, 101))
	assert.Equal(t, 1, s.Depth(s.errors))
}

func (n node) testSilentLeader(t *testing.T) {
	s := n.scene(t, quorum)
	s.parkNumbered(5)
	impatient := s.openWith(errorqueue.Config{URL: s.URL, Timeout: 2 * time.Second})
	const leader = `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)), sys:%s(amqqueue:get_pid(Q)).`

	n.eval(t, leader, s.errors, "suspend")
	_, err := impatient.Stats(t.Context(), all)
	n.eval(t, leader, s.errors, "resume")

	require.ErrorIs(t, err, errorqueue.ErrDepthUnknown)
	s.AwaitDepth(s.errors, 5)
}

// Such a user can neither take the lock nor learn the queue's type.
func (n node) testReadOnlyUser(t *testing.T) {
	n.eval(t, `ok = rabbit_auth_backend_internal:add_user(<<"reader">>, <<"reader">>, <<"test">>),
		ok = rabbit_auth_backend_internal:set_permissions(<<"reader">>, <<"/">>, <<"^$">>, <<"^$">>, <<".*">>, <<"test">>).`)
	reader, err := url.Parse(n.URL())
	require.NoError(t, err)
	reader.User = url.UserPassword("reader", "reader")

	for name, arguments := range map[string]amqp.Table{"classic": classic, "quorum": quorum} {
		t.Run(name, func(t *testing.T) {
			s := n.scene(t, arguments)
			s.parkNumbered(200)
			stats, err := s.open(reader.String()).Stats(t.Context(), all)
			require.NoError(t, err)
			require.Equal(t, 200, stats.Depth)
			s.raceExports(reader.String(), 200)
		})
	}
}

func (n node) testConsumerTimeout(t *testing.T) {
	const timeout = 4 * time.Second
	n.eval(t, "application:set_env(rabbit, consumer_timeout, %d), application:set_env(rabbit, channel_tick_interval, 100).", timeout.Milliseconds())
	for name, c := range map[string]struct {
		arguments amqp.Table
		selection errorqueue.Selection
		options   errorqueue.ReplayOptions
	}{
		"a slow replay of all ends":                   {quorum, all, errorqueue.ReplayOptions{Rate: 8}},
		"a slow replay of some ends":                  {classic, errorqueue.Selection{Match: "odd"}, errorqueue.ReplayOptions{Rate: 4}},
		"a slow replay of some ends, given a MaxHold": {quorum, errorqueue.Selection{Match: "odd"}, errorqueue.ReplayOptions{Rate: 4, MaxHold: time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := n.scene(t, c.arguments)
			s.parkNumbered(40)
			want := s.bodies(c.selection)

			report := s.replay(c.selection, c.options)

			assert.Len(t, report.IDs, len(want))
			assert.Equal(t, want, s.takeBodies(s.work, len(want)))
			assert.Equal(t, 40-len(want), s.Depth(s.errors))
		})
	}
	t.Run("a replay that outlasts it fails", func(t *testing.T) {
		t.Parallel()
		s := n.scene(t, quorum)
		s.parkNumbered(5)
		s.onProgress = func(int) { s.AwaitDepth(s.errors, 5) }

		report, err := s.queue.Replay(t.Context(), all, errorqueue.ReplayOptions{})

		require.ErrorContains(t, err, "lost hold of the queue")
		assert.Equal(t, []int{0, 0}, []int{len(report.IDs), s.Depth(s.work)})
	})
}
