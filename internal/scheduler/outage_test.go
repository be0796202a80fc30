package scheduler_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	down      = scheduler.Result{Evidence: scheduler.Unavailable}
	succeeded = scheduler.Result{Evidence: scheduler.Succeeded}
	failed    = scheduler.Result{Evidence: scheduler.Failed, CanMakeWay: true, FirstFailure: true}
)

// rig is one handler on one queue.
type rig struct {
	t       *testing.T
	queue   *scheduler.Queue
	source  *scheduler.Source
	handler *scheduler.Handler
}

func newRig(t *testing.T, config scheduler.HandlerConfig, onOverdue func(scheduler.Overdue)) *rig {
	s := scheduler.New(flow.SystemClock{}, onOverdue)
	t.Cleanup(s.Close)
	config.Probes = scheduler.ProbeWaits(0, 0)
	queue := s.NewQueue(scheduler.QueueConfig{Name: "orders", Concurrency: scheduler.Unlimited, Ordered: true})
	return &rig{t: t, queue: queue, source: queue.Open(0), handler: s.NewHandler(config)}
}

func (r *rig) request(ctx context.Context) (_ *scheduler.Job, granted bool) {
	job := new(scheduler.Job)
	r.source.Enter(job, r.handler, "")
	granted, _ = job.Request(ctx, nil, false, false)
	return job, granted
}

func (r *rig) begin() *scheduler.Job {
	job, granted := r.request(r.t.Context())
	require.True(r.t, granted)
	return job
}

func (r *rig) call(result scheduler.Result) scheduler.Ruling {
	job := r.begin()
	defer job.Exit()
	return job.Finish(result)
}

func TestProbesComeAtDoublingIntervalsUpToTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.HandlerConfig{}, nil)
		require.Equal(t, scheduler.WaitFirst, r.call(down))
		for _, seconds := range []float64{1, 2, 4, 8, 16, 30, 30} {
			started := time.Now()
			require.Equal(t, scheduler.WaitFirst, r.call(down))
			assert.InEpsilon(t, seconds, time.Since(started).Seconds(), 0.2)
		}
	})
}

func TestOneCallProbesAndThenTheConcurrencyRampsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.HandlerConfig{}, nil)
		r.call(down)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		admitted := make(chan *scheduler.Job, 100)
		for range 100 {
			go func() {
				if job, granted := r.request(ctx); granted {
					admitted <- job
				}
			}()
		}
		time.Sleep(time.Hour)
		for _, running := range []int{1, 2, 4, 8, 16} {
			synctest.Wait()
			require.Len(t, admitted, running)
			for range running {
				(<-admitted).Finish(succeeded)
			}
		}
	})
}

func TestACallFromBeforeAPauseNeitherEndsItNorIsCharged(t *testing.T) {
	var changes []bool
	r := newRig(t, scheduler.HandlerConfig{PauseAfter: 3, OnPause: func(change scheduler.PauseChange) { changes = append(changes, change.Paused) }}, nil)
	slow, failing, alsoDown := r.begin(), r.begin(), r.begin()
	r.call(down)
	assert.Equal(t, scheduler.Charge, slow.Finish(succeeded))
	assert.Equal(t, scheduler.Wait, failing.Finish(failed))
	assert.Equal(t, scheduler.Wait, alsoDown.Finish(down))
	assert.Equal(t, []bool{true}, changes)
}

func TestOnlyFirstFailuresInARowPause(t *testing.T) {
	r := newRig(t, scheduler.HandlerConfig{PauseAfter: 3}, nil)
	retry, unmovable := failed, failed
	retry.FirstFailure, unmovable.CanMakeWay = false, false
	for _, result := range []scheduler.Result{failed, failed, succeeded, failed, retry, retry, unmovable, {}, failed} {
		require.Equal(t, scheduler.Charge, r.call(result))
	}
	assert.Equal(t, scheduler.WaitFirst, r.call(failed))
}

func TestAFormerProbeIsChargedOnlyIfAnotherMessageHasSucceededSince(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.HandlerConfig{PauseAfter: 3}, nil)
		probed := failed
		probed.ProbedAt = time.Now()
		assert.Equal(t, scheduler.WaitFirst, r.call(probed), "as after a restart")
		assert.Equal(t, scheduler.MakeWay, r.call(probed))
		r.call(succeeded)
		for range 10 {
			assert.Equal(t, scheduler.Charge, r.call(probed))
		}
	})
}

func TestAnObserverMayEndThePauseThatItIsToldOf(t *testing.T) {
	var r *rig
	var changes []bool
	r = newRig(t, scheduler.HandlerConfig{OnPause: func(change scheduler.PauseChange) {
		r.handler.Resume()
		changes = append(changes, change.Paused)
	}}, nil)
	r.call(succeeded)
	r.handler.Pause()
	assert.Equal(t, []bool{true, false}, changes)
	assert.Equal(t, scheduler.All, r.queue.Load().Demand)
}

func TestAHungCallIsNamedAfterAMinuteAndAgainAsItAges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		told := make(chan scheduler.Overdue, 10)
		r := newRig(t, scheduler.HandlerConfig{Name: "charge"}, func(overdue scheduler.Overdue) { told <- overdue })
		hung := &scheduler.Job{Key: "ada"}
		for _, job := range []*scheduler.Job{hung, {Key: "ada"}, {Key: "ada"}} {
			require.True(t, r.source.Arrive(job))
		}
		r.source.Enter(hung, r.handler, "order-7")
		hung.Request(t.Context(), nil, false, false)

		time.Sleep(5 * time.Minute)
		require.Len(t, told, 3)
		for _, age := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
			assert.Equal(t, scheduler.Overdue{Queue: "orders", Handler: "charge", ID: "order-7", State: scheduler.Running, Age: age, Behind: 2}, <-told)
		}
	})
}

func TestAnAckedMessageGetsItsCallAfterItsQueueIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.HandlerConfig{RateLimit: 1}, nil)
		r.call(succeeded)
		r.queue.Close()

		job, began := new(scheduler.Job), time.Now()
		r.source.Enter(job, r.handler, "")
		defer job.Exit()
		giveUp := make(chan struct{})
		defer time.AfterFunc(time.Minute, func() { close(giveUp) }).Stop()
		granted, _ := job.Request(t.Context(), giveUp, true, false)
		assert.True(t, granted)
		assert.Equal(t, time.Second, time.Since(began))
	})
}

func TestASuspectThatLeavesTheProbeToAnotherLetsThatPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New(flow.SystemClock{}, nil)
		source := s.NewQueue(scheduler.QueueConfig{Concurrency: 1, Gated: true}).Open(10)
		handler := s.NewHandler(scheduler.HandlerConfig{PauseAfter: 1, Probes: scheduler.ProbeWaits(0, 0)})
		dispatch := func(suspect bool) *scheduler.Job {
			job := &scheduler.Job{Suspect: suspect}
			require.True(t, source.Arrive(job) && job.AwaitDispatch(nil))
			source.Enter(job, handler, "")
			return job
		}
		call := func(job *scheduler.Job, result scheduler.Result) scheduler.Ruling {
			granted, _ := job.Request(t.Context(), nil, false, false)
			assert.True(t, granted)
			return job.Finish(result)
		}
		first := dispatch(true)
		require.Equal(t, scheduler.WaitFirst, call(first, failed))
		require.Equal(t, scheduler.MakeWay, call(first, failed))
		first.Evict()
		second, ruling := dispatch(true), make(chan scheduler.Ruling)
		go func() { ruling <- call(second, succeeded) }()
		synctest.Wait()

		ordinary := dispatch(false)
		assert.Equal(t, scheduler.Charge, call(ordinary, succeeded))
		ordinary.Evict()
		assert.Equal(t, scheduler.Charge, <-ruling)
	})
}

func TestAProbeThatIsSetAsideLeavesRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.HandlerConfig{}, nil)
		r.call(down)
		r.call(down)
		require.Equal(t, scheduler.One, r.queue.Load().Demand)
		tooLarge := r.begin()
		tooLarge.Finish(failed)
		tooLarge.SetAside()
		assert.Equal(t, scheduler.All, r.queue.Load().Demand)
	})
}
