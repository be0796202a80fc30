package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestVariantsTakeTurnsAndRatiosAreTakenWithinARound(t *testing.T) {
	var order string
	withRates := func(name string, rates ...float64) variant {
		return variant{name, func(*broker) (s sample, _ error) {
			order += name
			s.rate, rates = rates[0], rates[1:]
			return s, nil
		}}
	}
	// The ratio of the medians would be 1.
	result, err := comparison{variants: []variant{withRates("a", 10, 20, 40), withRates("b", 20, 40, 20)}}.measure(nil, 3)
	require.NoError(t, err)

	assert.Equal(t, "abbaab", order)
	assert.Equal(t, "2.00 (0.50 to 2.00)", result.cell(result.rows[1], rateAgainst("a")))
	assert.Equal(t, "0.50 (0.50 to 2.00)", result.cell(result.rows[1], timeAgainst("a")))
	assert.Empty(t, result.cell(result.rows[1], rateAgainst("a row that was left out")))
}

func TestComparisonsAndContendersArePickedApart(t *testing.T) {
	all := func() []comparison { return comparisons(sizes{minMessages, 1, 1}) }
	chosen, err := choose(all(), "Healthy", "hand|bare")
	require.NoError(t, err)
	require.Len(t, chosen, 1)
	require.Len(t, chosen[0].variants, 2)
	assert.Equal(t, bareName, chosen[0].variants[1].name)

	_, err = choose(all(), "Parking", "bare")
	assert.ErrorContains(t, err, "no row matches")
}
