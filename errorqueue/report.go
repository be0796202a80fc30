package errorqueue

import (
	"cmp"

	"github.com/spillway/spillway/internal/broker"
)

// Report says what Replay or Drop did, or in a dry run would do. It is valid beside an error too:
// after a cancellation, it covers the messages reached until then, and has left all others alone.
type Report struct {
	// IDs has an entry for each message that left the queue. To act on what a dry run
	// showed and on nothing newer, pass these as Selection.Exactly.
	IDs []string
	// Groups summarises the same messages, the largest group first.
	Groups []Group
	// Kept lists the selected messages that could not go, and are still in the queue.
	Kept []Kept
	// Missing lists the IDs of the Selection that named no message. The error then wraps ErrNoMessage.
	Missing []string
	// NoConsumer lists the queues that a replay sends to and that nothing reads, as after a handler was renamed.
	NoConsumer []string
	// Released lists the held keys that a drop lets go on, as they were before.
	Released []HeldKey
	// MayReturn means that the broker was lost, perhaps before it had stored the removals. Any number of the IDs,
	// up to all, may then be back in the queue. The copies of a replay are in their queues all the same.
	MayReturn bool
}

// Kept is the messages that stayed in the queue for one reason.
type Kept struct {
	// Reason may wrap ErrNoOrigin, ErrNoQueue, ErrTooLarge or ErrUnreadable.
	Reason error
	// IDs has an entry for each message.
	IDs []string
}

// ledger removes messages from the queue, and accounts for them.
type ledger struct {
	dryRun bool

	ids       []string
	groups    grouping
	kept      []Kept
	byReason  map[string]int
	keptCount int

	missing, noConsumer []string
	// link carried the first removal.
	link     *broker.Link
	lostHold bool
}

func newLedger(dryRun bool) *ledger {
	return &ledger{dryRun: dryRun, groups: grouping{}, byReason: map[string]int{}}
}

func (l *ledger) remove(msg Message, original held) error {
	if !l.dryRun {
		if err := original.remove(); err != nil {
			return err
		}
	}
	l.ids = append(l.ids, msg.ID)
	l.groups.add(msg)
	return nil
}

func (l *ledger) keep(msg Message, reason error) {
	i, known := l.byReason[reason.Error()]
	if !known {
		i = len(l.kept)
		l.byReason[reason.Error()] = i
		l.kept = append(l.kept, Kept{Reason: reason})
	}
	l.keptCount++
	l.kept[i].IDs = append(l.kept[i].IDs, msg.ID)
}

// notePass takes in how a pass has ended.
func (l *ledger) notePass(link *broker.Link, closeErr error) {
	if !l.dryRun && len(l.ids) > 0 {
		l.link, l.lostHold = cmp.Or(l.link, link), l.lostHold || closeErr != nil
	}
}

func (l *ledger) report() Report {
	// A classic queue stores removals late, so a broker that dies between two passes can forget those of the first.
	mayReturn := l.lostHold || l.link != nil && l.link.IsClosed()
	return Report{IDs: l.ids, Groups: l.groups.sorted(), Kept: l.kept, Missing: l.missing, NoConsumer: l.noConsumer, MayReturn: mayReturn}
}
