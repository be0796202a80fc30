package preset_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/preset"
)

func TestTheFleetsSettingsAreReadAndChecked(t *testing.T) {
	settings, err := preset.ParseSettings([]byte("spillway:\n  fleet: {service: ledger, version: 1.10}\n  rate-limit: 20\n  rate-limit-scope: fleet\n"))
	require.NoError(t, err)
	assert.Equal(t, preset.Fleet{Service: "ledger", Version: "1.10"}, settings.Fleet)
	assert.Equal(t, preset.ScopeFleet, settings.RateLimitScope)

	for line, want := range map[string]string{
		"rate-limit-scope: fleet":    "unless fleet.service is set",
		"rate-limit-scope: cluster":  "be process or fleet",
		"fleet: {prefix: amq.fleet}": `not begin with "amq."`,
		"fleet: {servce: ledger}":    `did you mean "fleet.service"`,
	} {
		_, err := preset.ParseSettings([]byte("spillway:\n  " + line))
		assert.ErrorContains(t, err, want, line)
	}
}
