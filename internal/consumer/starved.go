package consumer

import (
	"errors"
	"time"

	"github.com/spillway/spillway/internal/flow"
)

// starvedInterval is the time between looks at an idle session's queue. The session ends at the third look in a row that finds it starved.
const starvedInterval, starvedLooks = 4 * time.Second, 3

var errStarved = errors.New("the queue has messages, and the broker sends none to its only consumer")

// watchStarvation ends a session that the broker has stopped serving without a word, as it can after a partition of the cluster.
func (n *session) watchStarvation() {
	// A stream counts the messages that were read, too.
	if n.Queue.IsStream() {
		return
	}
	var latest uint64
	for looks := 0; flow.Sleep(starvedInterval, n.intake.Done()); {
		previous := latest
		if latest = n.acks.latestTag(); latest != previous || n.acks.unsettled() > 0 || !n.hasUnservedBacklog() {
			looks = 0
		} else if looks++; looks == starvedLooks {
			n.lose(errStarved)
			n.link.Cut() // The next connection may reach another node.
		}
	}
}

// hasUnservedBacklog reports whether the queue has ready messages, and no consumer that the broker may prefer to this session.
func (n *session) hasUnservedBacklog() bool {
	if n.isLocked() {
		queue, err := n.count(n.intake)
		return err == nil && queue.Messages > 0 && queue.Consumers <= 1
	}
	// The repair counts the work queue anyway, so an idle service need not ask.
	if n.feed == n.main && n.Declarer.LatestCount(n.name).Messages == 0 {
		return false
	}
	// A quorum queue counts no standby, so even one consumer may be another replica's.
	queue, err := n.count(n.intake)
	return err == nil && queue.Messages > 0 && queue.Consumers == 0
}
