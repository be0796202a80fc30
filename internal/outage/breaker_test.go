package outage_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/spillway/spillway/internal/outage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	down      = outage.Result{Evidence: outage.Unavailable}
	succeeded = outage.Result{Evidence: outage.Succeeded}
	failed    = outage.Result{Evidence: outage.Failed, CanMove: true, FirstFailure: true}
)

func enter(t *testing.T, b *outage.Breaker) outage.Ticket {
	ticket, ok := b.TryEnter()
	if !ok {
		ticket, ok = b.Enter(t.Context(), nil, false)
	}
	require.True(t, ok)
	return ticket
}

func call(t *testing.T, b *outage.Breaker, result outage.Result) outage.Action {
	return b.Leave(enter(t, b), result)
}

func TestProbesComeAtDoublingIntervalsUpToTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := outage.New(outage.Config{})
		require.Equal(t, outage.WaitFirst, call(t, b, down))
		for _, seconds := range []float64{1, 2, 4, 8, 16, 30, 30} {
			started := time.Now()
			require.Equal(t, outage.WaitFirst, call(t, b, down))
			assert.InEpsilon(t, seconds, time.Since(started).Seconds(), 0.2)
		}
	})
}

func TestOneCallProbesAndThenTheConcurrencyRampsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := outage.New(outage.Config{})
		call(t, b, down)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		admitted := make(chan outage.Ticket, 100)
		for range 100 {
			go func() {
				if ticket, ok := b.Enter(ctx, nil, false); ok {
					admitted <- ticket
				}
			}()
		}
		time.Sleep(time.Hour)
		for _, running := range []int{1, 2, 4, 8, 16} {
			synctest.Wait()
			require.Len(t, admitted, running)
			for range running {
				b.Leave(<-admitted, succeeded)
			}
		}
	})
}

func TestACallFromBeforeAPauseNeitherEndsItNorIsCharged(t *testing.T) {
	var changes []bool
	b := outage.New(outage.Config{After: 3, OnChange: func(change outage.Change) { changes = append(changes, change.Paused) }})
	slow, failing, alsoDown := enter(t, b), enter(t, b), enter(t, b)
	call(t, b, down)
	assert.Equal(t, outage.Charge, b.Leave(slow, succeeded))
	assert.Equal(t, outage.Wait, b.Leave(failing, failed))
	assert.Equal(t, outage.Wait, b.Leave(alsoDown, down))
	assert.Equal(t, []bool{true}, changes)
}

func TestOnlyFirstFailuresInARowPause(t *testing.T) {
	b := outage.New(outage.Config{After: 3})
	retry, unmovable := failed, failed
	retry.FirstFailure, unmovable.CanMove = false, false
	for _, result := range []outage.Result{failed, failed, succeeded, failed, retry, retry, unmovable, {}, failed} {
		require.Equal(t, outage.Charge, call(t, b, result))
	}
	assert.Equal(t, outage.WaitFirst, call(t, b, failed))
}

func TestAFormerProbeIsChargedOnlyIfAnotherMessageHasSucceededSince(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := outage.New(outage.Config{After: 3})
		probed := failed
		probed.ProbedAt = time.Now()
		assert.Equal(t, outage.WaitFirst, call(t, b, probed), "as after a restart")
		assert.Equal(t, outage.MoveOn, call(t, b, probed))
		call(t, b, succeeded)
		for range 10 {
			assert.Equal(t, outage.Charge, call(t, b, probed))
		}
	})
}

func TestAnObserverMayEndThePauseThatItIsToldOf(t *testing.T) {
	var b *outage.Breaker
	var changes []bool
	b = outage.New(outage.Config{OnChange: func(change outage.Change) {
		b.Resume()
		changes = append(changes, change.Paused)
	}})
	b.Pause()
	assert.Equal(t, []bool{true, false}, changes)
	demand, _ := b.Demand()
	assert.Equal(t, outage.All, demand)
}
