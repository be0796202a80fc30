package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	testAttempts = 3
	testFaults   = 1
)

// firstOf returns the number of the first message of a kind.
func firstOf(w workload, k kind) (number int) {
	for w.kindOf(number) != k {
		number++
	}
	return number
}

func TestLedgerJudgesAMessage(t *testing.T) {
	for name, tc := range map[string]struct {
		kind                        kind
		failures, successes, parked int
		body                        string
		breach                      string
	}{
		"handled":                 {kind: healthy, successes: 1},
		"handled twice":           {kind: healthy, successes: 2},
		"handled at last":         {kind: flaky, failures: 2, successes: 1},
		"parked":                  {kind: failing, failures: 3, parked: 1},
		"parked at once":          {kind: malformed, failures: 1, parked: 1},
		"started over by a fault": {kind: panicking, failures: 6, parked: 1},

		"never seen":         {kind: healthy, breach: "neither handled nor parked"},
		"failed and gone":    {kind: failing, failures: 3, breach: "neither handled nor parked"},
		"healthy and parked": {kind: healthy, parked: 1, breach: "although healthy"},
		"handled and parked": {kind: flaky, failures: 2, successes: 1, parked: 1, breach: "although healthy"},
		"parked too soon":    {kind: failing, failures: 2, parked: 1, breach: "attempts to go"},
		"changed":            {kind: malformed, failures: 1, parked: 1, body: "{}", breach: "another body"},
		"spinning":           {kind: failing, failures: 7, parked: 1, breach: "more often"},
	} {
		t.Run(name, func(t *testing.T) {
			w := workload{seed: 1}
			number := firstOf(w, tc.kind)
			l := newLedger(w, number+1)
			l.recordConfirm(number)
			for i := range tc.failures + tc.successes {
				l.recordCall(call{Number: number, Succeeded: i >= tc.failures})
			}
			body := w.body(number)
			if tc.body != "" {
				body = []byte(tc.body)
			}
			for range tc.parked {
				l.recordParked(number, body)
			}

			err := l.audit(testAttempts, testFaults).check()
			if tc.breach == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, tc.breach)
			}
		})
	}
}

func TestLedgerCountsEachConfirmedMessageOnce(t *testing.T) {
	w := workload{seed: 1}
	good, bad := firstOf(w, healthy), firstOf(w, malformed)
	l := newLedger(w, max(good, bad)+10)
	for range 2 {
		l.recordConfirm(good)
		l.recordCall(call{Number: good, Succeeded: true})
		l.recordConfirm(bad)
		l.recordParked(bad, w.body(bad))
	}

	assert.Equal(t, balance{confirmed: 2, handled: 1, parked: 1, duplicates: 2, mostCalls: 2}, l.audit(testAttempts, testFaults))
}

func TestLedgerAwaitsDifferentMessages(t *testing.T) {
	l := newLedger(workload{}, 2)
	l.recordCall(call{Number: 0})
	l.recordCall(call{Number: 0})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, l.awaitReached(ended, 2), context.Canceled)

	go l.recordCall(call{Number: 1})
	assert.NoError(t, l.awaitReached(t.Context(), 2))
}
