package main

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var opening = time.Unix(1_000_000, 0)

// postedBooks returns books in which every message but the excepted one is posted in order.
func postedBooks(t *testing.T, m mix, except int) *books {
	b := &books{transfers: transfers{testWorkload, m}, stallLimit: stallLimit}
	b.recordCommit(testMessages, opening)
	for number := range testMessages {
		if number != except {
			require.True(t, b.recordPosting(number, int64(number+1), opening))
		}
	}
	return b
}

func TestBooksFindEachBreach(t *testing.T) {
	const number = 50
	poison, garbage := mix{replayable: 2 * number}, mix{malformed: 2 * number}
	post := func(b *books) { b.recordPosting(number, number+1, opening) }
	park := func(b *books) { b.recordParked(number, b.body(number), false, opening) }
	for name, tc := range map[string]struct {
		mix    mix
		events []func(*books)
		breach breach
	}{
		"posted":              {events: []func(*books){post}},
		"read twice":          {events: []func(*books){post, post}},
		"parked and replayed": {mix: poison, events: []func(*books){park, post}},
		"dropped":             {mix: garbage, events: []func(*books){park}},

		"never seen":         {breach: lost},
		"gone in a replay":   {mix: poison, events: []func(*books){park}, breach: lost},
		"healthy and parked": {events: []func(*books){park, post}, breach: wronglyParked},
		"posted twice": {
			events: []func(*books){post, func(b *books) { b.recordPosting(number, 2*testMessages, opening) }}, breach: effectTwice,
		},
		"parked after its replay": {
			mix: poison, events: []func(*books){func(b *books) { b.recordParked(number, b.body(number), true, opening) }, post}, breach: wronglyParked,
		},
		"parked with another body": {
			mix: garbage, events: []func(*books){func(b *books) { b.recordParked(number, nil, false, opening) }}, breach: damaged,
		},
		"overtaken": {events: []func(*books){func(b *books) { b.recordPosting(number, 2*testMessages, opening) }}, breach: outOfOrder},
	} {
		t.Run(name, func(t *testing.T) {
			b := postedBooks(t, tc.mix, number)
			for _, event := range tc.events {
				event(b)
			}
			found := b.audit().breaches
			if tc.breach == "" {
				assert.Empty(t, found)
			} else {
				assert.Len(t, found, 1)
				assert.Len(t, found[tc.breach], 1)
			}
		})
	}
}

func TestAStallNeedsAReportEvery30Seconds(t *testing.T) {
	const last = testMessages - 1
	b := postedBooks(t, mix{}, last)
	silentAfter := func(d time.Duration) []int {
		b.checkStalls(opening.Add(d))
		return b.audit().breaches[silentStall]
	}

	assert.Empty(t, silentAfter(29*time.Second))
	b.recordReport(opening.Add(29 * time.Second))
	assert.Empty(t, silentAfter(58*time.Second))
	assert.Equal(t, []int{last}, silentAfter(59*time.Second))
	assert.Equal(t, 1, b.audit().longStalls)
}

func TestAnIdleKeyIsNoStall(t *testing.T) {
	b, later := postedBooks(t, mix{}, -1), opening.Add(time.Hour)
	assert.Zero(t, b.checkStalls(later))
	b.recordCommit(testMessages+1, later)
	assert.Equal(t, time.Second, b.checkStalls(later.Add(time.Second)).lasted)
}

func TestAControlMustFailEveryCheck(t *testing.T) {
	control := outcome{plan: controlCampaign(), statement: statement{breaches: breaches{}}}
	for _, what := range control.plan.mustFind {
		assert.ErrorContains(t, control.judge(), string(what))
		control.breaches[what] = []int{7}
	}
	assert.NoError(t, control.judge())
	assert.ErrorContains(t, outcome{plan: shortCampaign(), statement: control.statement}.judge(), "such as [7]")
}

func TestAVolleyBreaksEachTargetOnce(t *testing.T) {
	var shots int
	for _, volley := range volleys(fullCampaign(fullSize).faults, rand.New(rand.NewPCG(1, 0))) {
		for i, s := range volley {
			assert.Zero(t, s.targets&targetsOf(volley[:i]), s.name)
			shots++
		}
	}
	assert.GreaterOrEqual(t, shots, 500)
}
