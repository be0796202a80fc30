package errorqueue

import (
	"errors"
	"fmt"
	"math"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/topology"
)

const (
	// defaultDeliveryLimit is that of a quorum queue from RabbitMQ 4 on.
	defaultDeliveryLimit = 20
	// fewLooks is how few looks must be left for a warning.
	fewLooks = 10
	noLimit  = math.MaxInt32
)

// ErrDeliveryLimit is a warning that a few more looks would make a quorum queue drop messages.
// It is an operation's error if its own look did, or was sure to.
var ErrDeliveryLimit = errors.New("each look counts toward the queue's delivery limit")

// deliveryLimit follows how close a pass takes the messages to being dropped.
type deliveryLimit struct {
	traits traits
	// looks is the most deliveries that any message had before this pass.
	looks int
}

func (d *deliveryLimit) note(m held) {
	d.looks = max(d.looks, header.Count(m.Headers[header.DeliveryCount]))
}

// limit returns how often the queue takes a message back, as far as a client can know.
func (d *deliveryLimit) limit() (limit int, isOwn bool) {
	own, isOwn := d.traits.arguments[topology.DeliveryLimit].(int64)
	// Only a quorum queue writes a count.
	isQuorum := d.traits.isQuorum() || d.traits.kind == "" && d.looks > 0
	fromVersion4 := d.traits.link.AtLeast(4, 0)
	switch {
	case !isQuorum, isOwn && own < 0 && fromVersion4:
		return noLimit, false
	case isOwn:
		return int(max(0, min(own, noLimit))), true
	case fromVersion4 && d.looks <= defaultDeliveryLimit:
		return defaultDeliveryLimit, false
	}
	// A message that has outlived the default shows that a policy has raised it.
	return noLimit, false
}

// looksLeft returns how many more looks the messages survive. It is negative if they do not survive this one.
func (d *deliveryLimit) looksLeft() int {
	limit, _ := d.limit()
	return limit - d.looks - 1
}

// isReached reports whether this look is sure to drop the messages that it hands back.
func (d *deliveryLimit) isReached() bool {
	_, isOwn := d.limit()
	return isOwn && d.looksLeft() < 0
}

func (d *deliveryLimit) isNear() bool { return d.looksLeft() <= fewLooks }

func (d *deliveryLimit) warning(queue string) error {
	limit, isOwn := d.limit()
	mend := "Raise RabbitMQ's default with a policy, unless that is done"
	if isOwn {
		mend = "No policy can raise the queue's own x-delivery-limit, so export or move the messages in time"
	}
	return fmt.Errorf("%w: %q drops a message at look %d, and this was look %d. %s", ErrDeliveryLimit, queue, limit+1, d.looks+1, mend)
}

func (d *deliveryLimit) refusal(queue string) error {
	return fmt.Errorf("%w: %q would drop every message that this look reads, so it has stopped. Export or replay them all",
		ErrDeliveryLimit, queue)
}

func (d *deliveryLimit) loss(queue string, count int) error {
	return fmt.Errorf("%w: this was look %d, so %q has dropped or dead-lettered %d of its messages", ErrDeliveryLimit, d.looks+1, queue, count)
}
