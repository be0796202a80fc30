package doctor_test

import (
	"slices"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/testbroker"
)

// awaitFindings is expect for a state that the service and the management API take a moment to reach.
func (s *scene) awaitFindings(findings ...string) {
	s.t.Helper()
	testbroker.Eventually(s.t, "the findings are as expected", func() bool { return slices.Equal(findings, summarise(s.check())) })
}

func TestAPauseInAServiceWithNoFleetIsNoDanger(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	rabbit, subscriber := s.newSubscriber()
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("charge", "orders", subscriber, func(*message.Message) error { return nil })
	rabbit.Pause("charge")
	go func() { _ = router.Run(t.Context()) }()
	testbroker.Receive(t, router.Running())
	s.send("orders", 3, "")

	s.awaitFindings("warning paused orders")
	assert.NoError(t, s.check().Err())

	require.NoError(t, router.Close())
	s.awaitFindings("danger no-consumer orders")
}

func TestAnOrderedPauseIsNoDangerAndTheFleetsStreamsAreChecked(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.Fleet.Service = "ledger"
	rabbit, subscriber := s.newSubscriber()
	_, err := subscriber.Subscribe(t.Context(), "orders")
	require.NoError(t, err)
	s.awaitFindings()
	operator, err := fleet.New(fleet.Config{URL: s.URL, Wait: testbroker.Patience})
	require.NoError(t, err)
	defer operator.Close()
	_, err = operator.Pause(t.Context(), "orders", fleet.Options{By: "ana", Reason: "upgrade"})
	require.NoError(t, err)
	require.NoError(t, rabbit.Close())
	s.send("orders", 3, "")

	s.awaitFindings("warning paused orders")
	assert.Regexp(t, "paused by ana, .* ago: upgrade", s.check().Findings[0].Cause)

	s.SetPolicy("short", `^spillway\.fleet\.(orders|roster)$`, 1, keys{"max-age": "1D"})
	s.DeleteQueue("spillway.fleet.log")
	s.unbind("spillway.fleet", "roster", "spillway.fleet.roster")
	s.expect("warning paused orders",
		"warning fleet-stream spillway.fleet.orders", "warning fleet-stream spillway.fleet.log", "warning fleet-stream spillway.fleet.roster")
}
