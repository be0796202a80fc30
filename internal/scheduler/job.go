package scheduler

import "time"

// State is where a message is on its way from the broker to its outcome.
type State uint8

const (
	// Gone is the state of a message that has not arrived yet, or has left.
	Gone State = iota
	// Waiting is behind an earlier message with the same key.
	Waiting
	// Queued waits to be handed to the router.
	Queued
	// Dispatched is with the router, and has not asked for a call yet.
	Dispatched
	// Ready has asked for a call, and waits for a slot, the end of a pause or the rate limit.
	Ready
	// Running is with the handler.
	Running
	// Collecting is in a batch that has not begun.
	Collecting
	// Batched is in a batch that runs in another member's slot.
	Batched
	// AwaitingVerdict is kept by a handler in manual mode that has returned.
	AwaitingVerdict
	// BackingOff waits for its next attempt, or for its requeue.
	BackingOff
	// Moving waits for the broker to confirm its copy.
	Moving
	// Settling is between calls or past the last: its outcome is decided, its outputs are published, its verdict is sent.
	Settling

	stateCount
)

func (s State) String() string {
	return [...]string{
		"gone", "waiting for its key", "queued", "in outer middleware", "ready", "running", "collecting",
		"running in a batch", "awaiting a verdict", "backing off", "moving", "settling",
	}[s]
}

// Carrier takes a message to the router, and its verdict to the broker.
type Carrier interface {
	// Carry is called when the message is Dispatched. It returns what [Job.Leave] has returned.
	Carry() (next Carrier)
}

// Job is one delivery of one message. Its owner sets the exported fields before the job arrives; the machine owns the rest.
type Job struct {
	// ID names the message to a person.
	ID string
	// Key, unless empty, puts the message behind the earlier ones with that key.
	Key string
	// Suspect runs while nothing else does, so that a crash can only be its own.
	Suspect bool
	// Ahead asks for its calls before the other keys do.
	Ahead bool
	// Carrier is nil for a job whose owner waits for it with [Job.AwaitDispatch].
	Carrier Carrier
	// Owner is for whoever has made the job, to find its own record again.
	Owner any

	source  *Source
	handler *Handler
	state   State
	since   time.Time
	links   [linkCount]link
	// line is the list in which the job waits for its turn or its time, or nil.
	line *list

	// hasSlot counts toward the queue's concurrency. holdsBack keeps the next message from the router, also without a slot.
	hasSlot, holdsBack bool
	call               call
	// acked jobs cannot go back to the broker, so neither a pause nor a drain turns them away.
	acked, setAside bool
	inKeyLine       bool
	// madeWay is set if the job's latest call has failed as a probe, and left the next to others.
	madeWay bool
	// walkIn is set for a job that has reached the middleware without being dispatched. No Carrier will make it leave.
	walkIn bool

	// until is the end of a backoff. busy is the time of the current round that is the message's own doing.
	until time.Time
	busy  time.Duration
	// backoffIsBusy is set for a backoff between attempts, and notices counts how often the current state was found overdue.
	backoffIsBusy bool
	notices       uint8

	// member is what the job's current call has brought to its batch.
	batch     *batch
	member    any
	unbatched bool

	// The rest belongs to the Scheduler.
	inPipeline bool
	wake       signal
}

// call is a job's permission to be with the handler. It lasts from the start of an attempt to its result.
type call struct {
	open bool
	// generation is that of the handler's outage when the call began.
	generation uint64
	// limited calls count toward the one probe of an outage, or toward the ramp-up after it.
	limited, probe bool
}

func (j *Job) queue() *Queue { return j.source.queue }

// isBusy reports whether the time in the job's state is the message's own, and not spent waiting for Spillway.
func (j *Job) isBusy() bool {
	return j.state == Running || j.state == Batched || j.state == AwaitingVerdict || j.state == BackingOff && j.backoffIsBusy
}

func (j *Job) busyAt(now time.Time) time.Duration {
	if j.isBusy() {
		return j.busy + now.Sub(j.since)
	}
	return j.busy
}
