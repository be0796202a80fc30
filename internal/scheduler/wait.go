package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/flow"
)

// The methods in this file are a job's own events.

func (j *Job) lock() *Scheduler {
	s := j.queue().scheduler
	s.lock()
	return s
}

// await returns the job's state once it is another than waiting. It is called with the lock, and does without it meanwhile.
// If ctx is cancelled or stop is closed first, it calls giveUp. A deadline on ctx is that of an attempt, and ends no wait.
func (j *Job) await(ctx context.Context, stop <-chan struct{}, waiting State, giveUp func(*machine, *Job)) State {
	s := j.queue().scheduler
	if s.start(); j.state != waiting {
		return j.state
	}
	live, release := flow.WithoutDeadline(ctx)
	defer release()
	for j.state == waiting {
		if !j.sleep([3]<-chan struct{}{live.Done(), stop}) && j.state == waiting {
			giveUp(&s.machine, j)
		}
	}
	return j.state
}

// sleep is called with the lock, which it does without until the job is woken. It reports false if a signal came first.
func (j *Job) sleep(signals [3]<-chan struct{}) (woken bool) {
	s := j.queue().scheduler
	wake := j.wake.next()
	s.unlock()
	defer s.lock()
	select {
	case <-wake:
		return true
	case <-signals[0]:
	case <-signals[1]:
	case <-signals[2]:
	}
	return false
}

// AwaitDispatch is for a job that has arrived with no Carrier. It reports false if the job has left instead, as it does when stop is closed.
func (j *Job) AwaitDispatch(stop <-chan struct{}) bool {
	defer j.lock().unlock()
	return j.await(context.Background(), stop, Queued, (*machine).leave) == Dispatched
}

// Request waits until the job may call its handler, at the front of the line if first is set. Within a call it waits only for a slot.
// It reports false if ctx is cancelled, stop is closed or the source stops before that.
// A limited call is one that others may be waiting for, as they do in an outage and the ramp-up after it.
func (j *Job) Request(ctx context.Context, stop <-chan struct{}, acked, first bool) (granted, limited bool) {
	s := j.lock()
	defer s.unlock()
	s.request(j, acked, first)
	return j.await(ctx, stop, Ready, (*machine).withdraw) == Running, j.call.limited
}

// Finish ends the call that Request has allowed.
func (j *Job) Finish(result Result) Ruling {
	s := j.lock()
	defer s.unlock()
	return s.finish(j, result)
}

// Release keeps other calls from waiting for this job's, which may never end.
func (j *Job) Release() { j.event((*machine).release) }

// BackOff waits for a time without a slot, and returns early where Request would report false. It reports false if the wait could not begin.
func (j *Job) BackOff(ctx context.Context, stop <-chan struct{}, wait time.Duration, kind Backoff) (waited bool) {
	s := j.lock()
	defer s.unlock()
	if waited = s.backOff(j, wait, kind); waited {
		j.await(ctx, stop, BackingOff, (*machine).withdraw)
	}
	return waited
}

// Rest frees the slot of a job whose Carrier pauses before a requeue, unless the middleware still has the message.
func (j *Job) Rest() {
	s := j.lock()
	defer s.unlock()
	if !j.inPipeline && j.state != Gone {
		s.rest(j, BeforeRequeue)
	}
}

// AwaitVerdict says that the handler has returned, and kept the message.
func (j *Job) AwaitVerdict() { j.event((*machine).awaitVerdict) }

// Move says that the message's copy has been sent.
func (j *Job) Move() { j.event((*machine).move) }

// SetAside says that the message will stay unsettled for long, and is to hold back no other.
func (j *Job) SetAside() { j.event((*machine).setAside) }

// Exit says that the middleware has returned. A job that has no Carrier to send a verdict leaves with that.
func (j *Job) Exit() {
	s := j.lock()
	defer s.unlock()
	j.inPipeline = false
	if j.wake.fire(); j.walkIn {
		s.leave(j)
	}
}

// Unbatch makes the job run as a batch of one from now on.
func (j *Job) Unbatch() { j.event(func(_ *machine, j *Job) { j.unbatched = true }) }

// Evict makes the job leave although its call may still run.
func (j *Job) Evict() { j.event((*machine).leave) }

func (j *Job) event(apply func(*machine, *Job)) {
	s := j.lock()
	defer s.unlock()
	apply(&s.machine, j)
}

// lockOutsidePipeline waits for the middleware to return, which can be long after an early ack, or for stop.
func (j *Job) lockOutsidePipeline(stop <-chan struct{}) *Scheduler {
	s := j.lock()
	for woken := true; woken && j.inPipeline; {
		woken = j.sleep([3]<-chan struct{}{stop})
	}
	return s
}

// Leave ends a job whose verdict has been sent, once the middleware has returned or stop is closed.
// It returns the Carrier of a job that this has let start, which the caller must carry, or nil.
func (j *Job) Leave(stop <-chan struct{}) (next Carrier) {
	s := j.lockOutsidePipeline(stop)
	s.leave(j)
	return s.unlockAndTake(j.Carrier != nil)
}

// Redispatch has the job carried again, with its key still its own, once the middleware has returned or stop is closed.
// It reports false if the source has stopped.
func (j *Job) Redispatch(stop <-chan struct{}) bool {
	s := j.lockOutsidePipeline(stop)
	defer s.unlock()
	return s.redispatch(j)
}

// BlocksSource reports whether failed probes and the later messages of their keys fill the prefetch, so that no other message can arrive.
func (j *Job) BlocksSource() bool {
	defer j.lock().unlock()
	for other := range j.queue().jobs {
		if other.state != Waiting && !other.madeWay {
			return false
		}
	}
	return j.source.isFull()
}

// Busy returns how much of the current round is the message's own doing, and whether the message is in a batch that runs.
func (j *Job) Busy() (_ time.Duration, inBatch bool) {
	s := j.lock()
	defer s.unlock()
	return j.busyAt(s.now), j.batch != nil && j.batch.leader != nil && len(j.batch.members) > 1
}

// Collect puts a running job into a batch, and returns when one of the members has called run with what each has brought.
// It reports false if the job has left the batch unrun, as it does when ctx is cancelled. stop, or a deadline on ctx, ends the batch's wait.
// member must be a pointer of this call's own: middleware can give up on a call, and the job can then make another.
func (j *Job) Collect(ctx context.Context, stop <-chan struct{}, batching *Batching, member any, run func(members []any)) bool {
	s := j.lock()
	// Middleware has called its handler again by itself, or late. With no slot to share, the message runs alone.
	if j.state != Running || j.batch != nil {
		s.unlock()
		run([]any{member})
		return true
	}
	s.collect(j, batching, member)
	b := j.batch
	done := b.done.next()
	live, release := flow.WithoutDeadline(ctx)
	defer release()
	s.start()
	collects := func() bool { return j.state == Collecting && j.member == member }
	for ended := ctx.Done(); collects(); {
		switch woken := j.sleep([3]<-chan struct{}{done, ended, stop}); {
		case woken, !collects():
		case live.Err() != nil:
			s.withdraw(j)
		default:
			ended, stop = live.Done(), nil
			s.flush(b)
		}
	}
	place := slices.Index(b.brought, member)
	if s.unlock(); place == 0 {
		defer j.event(func(m *machine, _ *Job) {
			m.endBatch(b)
			b.done.fire()
		})
		run(b.brought)
	} else if place > 0 {
		<-done
	}
	return place >= 0
}
