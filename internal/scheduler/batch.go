package scheduler

import (
	"slices"
	"time"
)

// Batching says how messages are collected. Messages share a batch only if they have the same Batching and the same queue.
type Batching struct {
	Size int
	Wait time.Duration
}

// batch is the messages that run in one slot.
type batch struct {
	*Batching
	members []*Job
	// due is when the batch stops waiting for more members. leader is the member that runs it, once it has begun.
	due    time.Time
	leader *Job
	// brought has what each member had brought when the batch began.
	brought []any

	// done belongs to the Scheduler, which fires it when the batch has run.
	done signal
}

// batchSize returns how many messages can be in a batch with j.
func (j *Job) batchSize(b *Batching) int {
	if j.Suspect || j.unbatched || j.call.probe {
		return 1
	}
	size := b.Size
	for _, limit := range [...]int{j.queue().capacity(), j.handler.MaxCalls} {
		if limit > 0 {
			size = min(size, limit)
		}
	}
	return size
}

// collect puts a Running job into its queue's open batch. A job that is a batch of its own keeps its slot, and just goes on.
func (m *machine) collect(j *Job, batching *Batching, member any) {
	q, size := j.queue(), j.batchSize(batching)
	if j.member = member; size == 1 {
		j.batch = &batch{members: []*Job{j}, leader: j, brought: []any{member}}
		q.runningBatches++
		return
	}
	i := slices.IndexFunc(q.batches, func(b *batch) bool { return b.Batching == batching && len(b.members) < size })
	if i < 0 {
		i, q.batches = len(q.batches), append(q.batches, &batch{Batching: batching, due: m.now.Add(batching.Wait)})
	}
	b := q.batches[i]
	if b.members = append(b.members, j); len(b.members) == size || j.source.stopped {
		m.flush(b)
	}
	j.batch = b
	m.set(j, Collecting)
	m.makeWay(j)
}

// flush ends a batch's wait for more members. Until it has a slot, they can still join.
func (m *machine) flush(b *batch) {
	if b.leader == nil && len(b.members) > 0 {
		b.due = earliest(b.due, m.now)
		m.touch(b.members[0].queue())
	}
}

func (m *machine) leaveBatch(j *Job) {
	b, q := j.batch, j.queue()
	j.batch = nil
	if b.members = slices.DeleteFunc(b.members, func(other *Job) bool { return other == j }); len(b.members) == 0 {
		q.batches = slices.DeleteFunc(q.batches, func(other *batch) bool { return other == b })
	}
}

// startDueBatch starts a batch whose wait is over.
//
// The slots may be taken by messages that wait in middleware for something that the batch's members have,
// such as a connection. So a batch that finds no slot for shortPatience, while no other batch runs, does without.
func (m *machine) startDueBatch(q *Queue) bool {
	for _, b := range q.batches {
		startsAt, free := b.due, m.hasFreeSlot(q)
		if !free {
			if q.runningBatches > 0 || q.Gated && m.gate.alone != nil {
				return false
			}
			startsAt = b.due.Add(shortPatience)
		}
		if startsAt.After(m.now) {
			m.retryAt = earliest(m.retryAt, startsAt)
			continue
		}
		if !free {
			m.report(Overdue{Kind: BatchHeldUp, Age: shortPatience}, b.members[0])
		}
		m.runBatch(q, b)
		return true
	}
	return false
}

// startAwaitedBatch starts a batch before its wait is over, if no message is on its way to join and others wait for the batch to end.
// The caller has found a free slot, and nothing else to start.
func (m *machine) startAwaitedBatch(q *Queue) bool {
	if len(q.batches) == 0 || q.underWay() > q.runningBatches {
		return false
	}
	for _, b := range q.batches {
		if m.isAwaited(q, b) {
			m.runBatch(q, b)
			return true
		}
	}
	return false
}

func (m *machine) isAwaited(q *Queue, b *batch) bool {
	// A pause or a suspect lets nobody join.
	if q.demand() == None || q.handler.outage.down || q.Gated && m.gate.shut {
		return true
	}
	// The members have used up a channel's prefetch, or the calls that the handler may have at once.
	if q.runningBatches == 0 && slices.ContainsFunc(b.members, func(j *Job) bool { return j.source.isFull() }) {
		return true
	}
	for _, j := range [...]*Job{q.acked.first, q.ahead.first, q.ready.first} {
		if j != nil {
			if obstacle, _ := m.obstacle(j); obstacle == byOtherCalls {
				return true
			}
		}
	}
	return q.count[Waiting] > 0 && slices.ContainsFunc(b.members, func(j *Job) bool { return j.links[inKey].next != nil })
}

func (m *machine) runBatch(q *Queue, b *batch) {
	q.batches = slices.DeleteFunc(q.batches, func(other *batch) bool { return other == b })
	q.runningBatches++
	b.leader, b.brought = b.members[0], make([]any, len(b.members))
	for i, j := range b.members {
		b.brought[i] = j.member
	}
	m.takeSlot(b.leader)
	m.set(b.leader, Running)
	for _, j := range b.members[1:] {
		m.set(j, Batched)
	}
	m.out.woken = append(m.out.woken, b.leader)
}

// endBatch is the return of the batch's function. Each member's own call has yet to finish.
func (m *machine) endBatch(b *batch) {
	for _, j := range b.members {
		if j.batch == b {
			m.set(j, Settling)
			m.dropBatch(j)
		}
	}
}

// dropBatch parts a job from a batch that has begun.
func (m *machine) dropBatch(j *Job) {
	if j.batch != nil && j.batch.leader == j {
		j.queue().runningBatches--
	}
	j.batch = nil
}
