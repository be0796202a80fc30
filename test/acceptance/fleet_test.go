package acceptance

import (
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

// joinFleet shares any rate limit, and has an operator pause and resume the queue. The fleet's own tests are in test/fleet.
func (p *pair) joinFleet() {
	p.settings.Fleet, p.settings.RateLimitScope = preset.Fleet{Service: "ledger", Prefix: p.FleetPrefix()}, preset.ScopeFleet
	p.midway = append(p.midway, func(sendMore func()) {
		operator, err := fleet.New(fleet.Config{URL: p.URL, Prefix: p.FleetPrefix(), Wait: testbroker.Patience})
		require.NoError(p.t, err)
		defer operator.Close()
		_, err = operator.Pause(p.t.Context(), p.queue, fleet.Options{})
		require.NoError(p.t, err)
		sendMore()
		_, err = operator.Resume(p.t.Context(), p.queue, fleet.Options{})
		require.NoError(p.t, err)
	})
}
