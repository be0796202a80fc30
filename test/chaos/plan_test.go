package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheLastConsumerLivesThroughHalfOfTheFaults(t *testing.T) {
	for _, s := range slices.Concat(fullScenarios(), shortScenarios()) {
		for seed := range uint64(20) {
			steps := plan(s.faults, rand.New(rand.NewPCG(seed, 0)))
			require.Len(t, steps, len(s.faults))
			for _, late := range steps[len(steps)/2:] {
				assert.False(t, late.endsConsumer, "%s with seed %d", s.name, seed)
			}
		}
	}
}

func TestTheSeedDecidesThePlan(t *testing.T) {
	planned := func(seed uint64) (lines []string) {
		for _, s := range plan(fullScenarios()[0].faults, rand.New(rand.NewPCG(seed, 0))) {
			lines = append(lines, fmt.Sprint(s.name, s.after, s.lasts, s.streams))
		}
		return lines
	}
	first := planned(1)
	assert.Equal(t, first, planned(1))
	assert.NotEqual(t, first, planned(2))
}
