package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/topology"
)

const (
	// recountDelay outlasts the five seconds for which a quorum queue's counts stand still.
	recountDelay = 6 * time.Second
	// deadLettersInFlight is how many expired messages a healthy wait queue sends on at once.
	deadLettersInFlight = 32
	parallelQuestions   = 16
)

// The totals come from the queues themselves, so they are there when statistics are turned off.
const countColumns = "?disable_stats=true&enable_queue_totals=true&columns=name,state,messages,messages_ready,messages_unacknowledged"

// count is what a queue holds at one time. A number that the broker left out is nil.
type count struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	Total   *int   `json:"messages"`
	Ready   *int   `json:"messages_ready"`
	Unacked *int   `json:"messages_unacknowledged"`

	// live is a work queue's own answer over AMQP, and liveErr why there is none. With neither, it was not asked.
	live    *amqp.Queue
	liveErr error
}

func (n *count) isKnown() bool {
	return n != nil && n.Total != nil && n.Ready != nil && n.Unacked != nil &&
		(n.State == "running" || n.State == "idle" || n.State == "flow")
}

// overdue counts the messages whose wait is over, and that the work queue has not yet confirmed.
func (n *count) overdue() int {
	if !n.isKnown() {
		return 0
	}
	return *n.Total - *n.Ready - *n.Unacked
}

// contradicts reports whether a queue that held messages just now claims to have neither messages nor consumers.
// A quorum queue says that when its leader is slow.
func (n *count) contradicts() bool {
	return n.isKnown() && n.live != nil && *n.Total > 0 && n.live.Messages == 0 && n.live.Consumers == 0
}

// checkFlow finds messages that do not move.
func (c *check) checkFlow(ctx context.Context, api *management) error {
	connection := broker.NewConnection(c.config.reach(), "spillway doctor")
	defer connection.Close()

	first, err := c.countMessages(ctx, api, connection)
	last := first
	if err == nil && c.needsRecount(first) {
		select {
		case <-time.After(recountDelay):
			last, err = c.countMessages(ctx, api, connection)
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		c.reportUnknown("", fmt.Sprintf("Its messages could not be counted: %s.", err), "Check again, with a longer timeout if the broker is busy.")
		return nil
	}

	for _, q := range c.queuesToCount() {
		switch n := last[q.Name]; {
		case n == nil && c.hasRole(q.Name, heldQueue, partition):
			// These come and go.
		case !n.isKnown():
			c.reportNotCounted(q, n)
		case c.work[q.Name] != nil:
			c.checkConsumed(n)
			c.checkOneConsumer(q, n)
		case c.hasRole(q.Name, partition):
			c.checkConsumed(n)
		case c.hasRole(q.Name, heldQueue):
			c.checkStillHeld(c.holders[q.Name], n)
		case c.canStrand(q.Name):
			h := c.holders[q.Name]
			c.checkReturning(h, first[q.Name], n, last[h.work])
		}
	}
	return nil
}

func (c *check) countMessages(ctx context.Context, api *management, connection *broker.Connection) (map[string]*count, error) {
	var list []*count
	if err := api.get(ctx, api.path("queues")+countColumns, &list); err != nil {
		return nil, err
	}

	var unsettled []*count
	for _, n := range list {
		// Only a quorum queue's counts can be old. An exclusive queue has a client, and answers no other.
		q := c.work[n.Name]
		if c.hasRole(n.Name, partition) {
			q = c.queues[n.Name]
		}
		if q != nil && n.isKnown() && !q.Exclusive &&
			(q.Type == topology.Quorum || q.Type == topology.Classic && (*n.Ready > 0 && *n.Unacked == 0 || c.needsOneConsumer(q))) {
			unsettled = append(unsettled, n)
		}
	}
	askOverAMQP(ctx, connection, unsettled)
	return byName(list, func(n *count) string { return n.Name }), nil
}

// askOverAMQP counts consumers, which the management API knows only from its statistics.
func askOverAMQP(ctx context.Context, connection *broker.Connection, counts []*count) {
	if len(counts) == 0 {
		return
	}
	_, unreachable := connection.Link(ctx)
	var questions errgroup.Group
	questions.SetLimit(parallelQuestions)
	for _, n := range counts {
		if n.liveErr = cmp.Or(unreachable, ctx.Err()); n.liveErr != nil {
			continue
		}
		questions.Go(func() error {
			live, err := connection.Count(ctx, n.Name)
			if n.liveErr = err; err == nil {
				n.live = &live
			}
			return nil
		})
	}
	_ = questions.Wait()
}

// canStrand is false for a wait queue with no work queue, which has a finding of its own.
func (c *check) canStrand(name string) bool {
	h, isHolder := c.holders[name]
	return isHolder && h.role == waitQueue && c.queues[h.work] != nil
}

// queuesToCount leaves out streams, which keep their messages whether or not they have been read.
func (c *check) queuesToCount() []*queue {
	return slices.DeleteFunc(c.queuesInScope(), func(q *queue) bool { return q.Type == stream })
}

// needsRecount is also true for a queue that is too new to have counts.
func (c *check) needsRecount(counts map[string]*count) bool {
	return slices.ContainsFunc(c.queuesToCount(), func(q *queue) bool {
		n := counts[q.Name]
		return !n.isKnown() || n.contradicts() || c.canStrand(q.Name) && n.overdue() > 0
	})
}

func (c *check) reportNotCounted(q *queue, n *count) {
	cause := "The broker gives no count of its messages."
	if n != nil && n.State != "" {
		cause = fmt.Sprintf("The broker gives its state as %q, and no reliable count of its messages.", n.State)
	}
	c.reportUnknown(q.Name, cause, "See whether the queue and its nodes are up, and check again.")
}

func (c *check) checkConsumed(n *count) {
	switch {
	case n.liveErr != nil:
		c.reportUnknown(n.Name, fmt.Sprintf("Its consumers could not be counted over AMQP: %s.", n.liveErr),
			"Check with an AMQP URL that can be reached, whose user may use the queue.")
	case n.contradicts():
		c.reportUnknown(n.Name, "It has messages by one count, and none by another, as when its leader is slow.", "Check again.")
	case n.live != nil && n.live.Messages > 0 && n.live.Consumers == 0:
		c.report(Finding{
			Kind: NoConsumer, Severity: Danger, Queue: n.Name,
			Cause: fmt.Sprintf("It holds %s, and has no consumer at the moment.", counted(n.live.Messages, "message")),
			Cost:  "Nothing is handled until one comes.",
			Mend: "A paused handler, or a standby that is about to take over, may hold no consumer for a while: see the service's log. " +
				"Otherwise start the service, or move the messages if the queue was retired.",
		})
	}
}

// checkReturning tells messages that are stuck from those that happened to be on their way at both counts.
// A busy wait queue always has a few of the latter, so a few are a danger only if something is seen to block them.
func (c *check) checkReturning(h holder, first, last, work *count) {
	if first.overdue() == 0 || last.overdue() < first.overdue() {
		return
	}
	f := Finding{
		Kind: Stranded, Severity: Danger, Queue: h.Name,
		Cause: fmt.Sprintf("It holds %s whose wait is over, and that work queue %q has not taken.", counted(last.overdue(), "message"), h.work),
		Cost:  "They are safe, but nobody handles them, and no consumer of this queue can see them.",
	}
	const retry = " The broker tries again every three minutes."
	switch back, _ := h.deadLetterRoute(); {
	case !slices.Contains(c.reachedBy(back), h.work):
		f.Mend = "Restore the binding to the work queue." + retry
	case c.queues[h.work].refuses(work):
		f.Mend = "Make room in the work queue, which is full." + retry
	case first.overdue() > deadLettersInFlight:
		f.Mend = "See whether the work queue is full, or was missing a moment ago." + retry
	case *first.Total == *last.Total && *first.Ready == *last.Ready:
		f.Severity = Warning
		f.Mend = "Nothing is seen to block them now, and in a busy queue they may just be on their way. Check again later." + retry
	default:
		return
	}
	c.report(f)
}

// refuses reports whether q, with this count, is at a length limit and takes no more.
func (q *queue) refuses(n *count) bool {
	return n.isKnown() && !q.dropsHead() &&
		slices.ContainsFunc(q.limits(keyMaxLength), func(limit setting) bool { return float64(*n.Ready) >= limit.number() })
}
