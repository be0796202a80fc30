package main

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	testAttempts = 3
	testFaults   = 1
	testMessages = 20_000
)

var testWorkload = workload{seed: 1}

// numberOf returns the first message from start on that has this kind, and the key of message 0.
func numberOf(k kind, start int) int {
	for testWorkload.kindOf(start) != k || testWorkload.keyOf(start) != testWorkload.keyOf(0) {
		start++
	}
	return start
}

func testLedger(p promise) *ledger {
	p.attempts = testAttempts
	return newLedger(testWorkload, p, testMessages)
}

func TestLedgerJudgesAMessage(t *testing.T) {
	one, repeated, different := []string{"a"}, []string{"a", "a"}, []string{"a", "b"}
	for name, tc := range map[string]struct {
		kind                                           kind
		inbox                                          bool
		refusals, failures, successes, parked, effects int
		outputs                                        []string
		body                                           string
		breach                                         breach
	}{
		"handled":                           {kind: healthy, successes: 1, outputs: one},
		"handled twice":                     {kind: healthy, successes: 2, outputs: different},
		"handled at last":                   {kind: flaky, failures: 2, successes: 1, outputs: one},
		"handled after a long outage":       {kind: healthy, refusals: 100, successes: 1, outputs: one},
		"parked":                            {kind: failing, failures: 3, parked: 1},
		"parked at once":                    {kind: malformed, failures: 1, parked: 1},
		"started over by a fault":           {kind: panicking, failures: 6, parked: 1},
		"a duplicate that the inbox caught": {kind: healthy, inbox: true, successes: 2, effects: 1, outputs: repeated},

		"never seen":            {kind: healthy, breach: lost},
		"failed and gone":       {kind: failing, failures: 3, breach: lost},
		"gone in a replay":      {kind: replayable, failures: 3, breach: lost},
		"gone in an outage":     {kind: healthy, refusals: 1, breach: lost},
		"healthy and parked":    {kind: healthy, parked: 1, breach: wronglyParked},
		"parked for its output": {kind: healthy, successes: 1, parked: 1, breach: wronglyParked},
		"parked too soon":       {kind: failing, failures: 2, parked: 1, breach: parkedEarly},
		"charged for an outage": {kind: failing, refusals: 1, failures: 2, parked: 1, breach: parkedEarly},
		"changed":               {kind: malformed, failures: 1, parked: 1, body: "{}", breach: damaged},
		"a changed output":      {kind: healthy, successes: 1, outputs: one, body: "{}", breach: damaged},
		"spinning":              {kind: failing, failures: 10, parked: 1, breach: spinning},
		"acked with no output":  {kind: healthy, successes: 1, breach: noOutput},
		"a failure's output":    {kind: failing, failures: 3, parked: 1, outputs: one, breach: strayOutput},
		"a second output":       {kind: healthy, inbox: true, successes: 2, effects: 1, outputs: different, breach: twoOutputs},
		"not committed":         {kind: healthy, inbox: true, successes: 1, outputs: one, breach: noEffect},
		"committed twice":       {kind: healthy, inbox: true, successes: 2, effects: 2, outputs: repeated, breach: effectTwice},
		"not rolled back":       {kind: failing, inbox: true, failures: 3, parked: 1, effects: 1, breach: strayEffect},
	} {
		t.Run(name, func(t *testing.T) {
			l, number := testLedger(promise{inbox: tc.inbox, processes: 1}), numberOf(tc.kind, 0)
			l.recordConfirm(number)
			l.recordOutage(time.Minute)
			for end, times := range map[ending]int{refused: tc.refusals, failed: tc.failures, succeeded: tc.successes} {
				for range times {
					l.recordCall(call{Number: number, Ending: end})
				}
			}
			body := testWorkload.body(number)
			if tc.body != "" {
				body = []byte(tc.body)
			}
			for range tc.parked {
				l.recordParked(number, body)
			}
			for _, uuid := range tc.outputs {
				l.recordOutput(number, uuid, body)
			}
			l.recordEffects(number, tc.effects)

			b := l.audit(testFaults)
			if tc.breach == "" {
				assert.NoError(t, b.check())
			} else {
				assert.Equal(t, breaches{tc.breach: {number}}, b.breaches)
				assert.ErrorContains(t, b.check(), string(tc.breach))
			}
		})
	}
}

func TestLedgerJudgesTheOrderOfAKey(t *testing.T) {
	bad := numberOf(failing, 0)
	first := numberOf(healthy, bad)
	second := numberOf(healthy, first+1)
	otherKey := second
	for testWorkload.keyOf(otherKey) == testWorkload.keyOf(0) {
		otherKey++
	}
	ok := func(number int, began, ended int64) call {
		return call{Number: number, Attempt: 1, Ending: succeeded, Began: began, Ended: ended}
	}
	fail := func(number, attempt int, began int64) call {
		return call{Number: number, Attempt: attempt, Began: began, Ended: began + 1}
	}
	ending := func(end ending, c call) call { c.Ending = end; return c }
	elsewhere := func(c call) call { c.Process = 2; return c }

	for name, tc := range map[string]struct {
		calls  []call
		breach breach
	}{
		"in order":                        {calls: []call{ok(first, 1, 2), ok(second, 3, 4)}},
		"repeated by a redelivery":        {calls: []call{ok(first, 1, 2), ok(second, 3, 4), ok(first, 5, 6), ok(second, 7, 8)}},
		"overtaken by another key":        {calls: []call{ok(otherKey, 1, 3), ok(first, 2, 4)}},
		"after a last attempt":            {calls: []call{fail(bad, testAttempts, 1), ok(first, 3, 4)}},
		"reported late":                   {calls: []call{ok(second, 3, 4), elsewhere(ok(first, 1, 2))}},
		"repeated beside a lost consumer": {calls: []call{ok(first, 1, 2), ok(second, 3, 6), elsewhere(ok(first, 4, 5))}},
		"beside a call that hangs":        {calls: []call{ending(hung, ok(first, 1, 9)), ok(first, 2, 3), ok(second, 4, 5)}},

		"overtaken":                 {calls: []call{ok(second, 1, 2), ok(first, 3, 4)}, breach: outOfOrder},
		"overtaken in a backoff":    {calls: []call{fail(first, 1, 1), ok(second, 3, 4), ok(first, 5, 6)}, breach: outOfOrder},
		"overtaken before the last": {calls: []call{fail(bad, 1, 1), ok(first, 3, 4), fail(bad, testAttempts, 5)}, breach: outOfOrder},
		"overtaken in an outage":    {calls: []call{ending(refused, fail(first, testAttempts, 1)), ok(second, 3, 4), ok(first, 5, 6)}, breach: outOfOrder},
		"overtaken elsewhere":       {calls: []call{ok(first, 1, 4), elsewhere(ok(second, 2, 3))}, breach: outOfOrder},
		"beside a redelivery":       {calls: []call{ok(first, 1, 2), ok(first, 4, 5), ok(second, 3, 6)}, breach: overlapping},
	} {
		t.Run(name, func(t *testing.T) {
			found := func(ordered bool) []breach {
				l := testLedger(promise{ordered: ordered})
				for _, c := range tc.calls {
					l.recordConfirm(c.Number)
					l.recordCall(c)
				}
				return slices.DeleteFunc(slices.Collect(maps.Keys(l.audit(testFaults).breaches)), func(b breach) bool {
					return b != outOfOrder && b != overlapping
				})
			}
			assert.Empty(t, found(false), "no order is promised")
			if tc.breach == "" {
				assert.Empty(t, found(true))
			} else {
				assert.Equal(t, []breach{tc.breach}, found(true))
			}
		})
	}
}

func TestLedgerAllowsAnOutageOnlyItsProbes(t *testing.T) {
	l := testLedger(promise{processes: 1, concurrency: 4})
	l.recordOutage(10 * probeInterval)
	refuse := func(calls int) error {
		for number := range calls {
			l.recordCall(call{Number: number, Ending: refused})
		}
		return l.audit(testFaults).check()
	}

	assert.NoError(t, refuse(4+10))
	assert.EqualError(t, refuse(100), "114 calls went to a dependency that was down, and a pause explains 29")
}

func TestLedgerCountsEachConfirmedMessageOnce(t *testing.T) {
	l, good, bad := testLedger(promise{}), numberOf(healthy, 0), numberOf(malformed, 0)
	l.recordCall(call{Number: good, Ending: hung})
	for range 2 {
		l.recordConfirm(good)
		l.recordCall(call{Number: good, Ending: succeeded})
		l.recordOutput(good, "a", testWorkload.body(good))
		l.recordConfirm(bad)
		l.recordParked(bad, testWorkload.body(bad))
	}

	assert.Equal(t, balance{confirmed: 2, handled: 1, parked: 1, duplicates: 2, mostCalls: 3, timedOut: 1, breaches: breaches{}},
		l.audit(testFaults))
}

func TestLedgerAwaitsDifferentMessages(t *testing.T) {
	l := testLedger(promise{})
	l.recordCall(call{Number: 0})
	l.recordCall(call{Number: 0})
	l.recordCall(call{Number: 1, Ending: refused})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, l.awaitReached(ended, 2), context.Canceled)

	go l.recordCall(call{Number: 1})
	assert.NoError(t, l.awaitReached(t.Context(), 2))
}

func TestLedgerCountsEffectsInTheDatabase(t *testing.T) {
	database, err := newDatabase(t.TempDir())
	require.NoError(t, err)
	l, db := testLedger(promise{inbox: true}), database.Open(t)
	once := numberOf(healthy, 0)
	twice := numberOf(healthy, once+1)
	for _, number := range []int{once, twice, twice} {
		l.recordConfirm(number)
		_, err := db.Exec(insertEffect, number)
		require.NoError(t, err)
	}

	require.NoError(t, readEffects(database, l))
	assert.Equal(t, []int{twice}, l.audit(testFaults).breaches[effectTwice])
}
