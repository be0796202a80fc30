package consumer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/agnivade/levenshtein"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/text"
)

// This file makes the log say where an ordered queue's order is not kept.

const (
	// A session first counts the queue's consumers after firstCount, and then every countInterval.
	firstCount    = time.Second
	countInterval = 10 * time.Second
	// maxShownName bounds a metadata name in the log.
	maxShownName = 255
)

// watchConsumers logs when the work queue has come to have other consumers, until the intake ends.
func (n *session) watchConsumers() {
	if q := n.Queue; n.feed != n.main || !q.Ordered || q.IsStream() || q.HasSingleActiveConsumer() {
		return
	}
	shared := false
	for wait := firstCount; flow.Sleep(wait, n.intake.Done()); wait = countInterval {
		queue, err := n.count(n.intake)
		if err != nil || queue.Consumers == 0 {
			continue
		}
		if queue.Consumers > 1 && !shared {
			n.Logger.Error("The ordered queue has other consumers, so a key's messages can be handled out of order", fmt.Errorf(
				"it has %d; set partitions in every replica, which gives each key to one at a time", queue.Consumers), nil)
		}
		shared = queue.Consumers > 1
	}
}

// returnOrder is what a session remembers to notice messages that come back out of order. Only its reading uses it.
type returnOrder struct {
	// fewest is one more than the fewest returns of any delivery so far, or 0.
	fewest int
	logged bool
}

// checkReturnOrder relies on a message having been delivered at least as often as any behind it.
func (n *session) checkReturnOrder(raw *amqp.Delivery) {
	o, returns := &n.returnOrder, returnsOf(raw)
	switch {
	case !n.Queue.Ordered || o.logged:
	case o.fewest == 0 || returns < o.fewest:
		o.fewest = returns + 1
	default:
		o.logged = true
		n.Logger.Error("Messages have come back behind later ones, and keys may be out of order", errors.New(
			"a consumer was lost while a quorum queue had earlier returns that it did not hold, as after a lower prefetch, a look at the queue or a second consumer"), nil)
	}
}

// noteMissingKey tells of the first message without the key, and of the first that seems to have it under another name.
func (s *Subscription) noteMissingKey(d *delivery) {
	if s.OrderName == "" || d.Fault != nil || s.keyMisspelt.Load() {
		return
	}
	metadata := d.Message.Metadata
	if s.keyMissing.Load() && !slices.ContainsFunc(slices.Collect(maps.Keys(metadata)), s.isSlipForKey) {
		return
	}
	s.keyMissing.Store(true)
	problem := fmt.Sprintf("its metadata has no value for %q", s.OrderName)
	if nearest := nearestName(s.OrderName, metadata); nearest != "" {
		s.keyMisspelt.Store(s.isSlipForKey(nearest))
		problem += fmt.Sprintf("; the nearest name that it has is %q", text.Cut(nearest, maxShownName))
	}
	s.Logger.Error("Messages lack the key of order-by, and wait for no other", errors.New(problem),
		watermill.LogFields{"message_uuid": text.Line(d.Message.UUID, maxShownName)})
}

func (s *Subscription) isSlipForKey(name string) bool {
	return name != s.OrderName && strings.EqualFold(name, s.OrderName)
}

func nearestName(wanted string, metadata map[string]string) (nearest string) {
	least := 0
	for _, name := range slices.Sorted(maps.Keys(metadata)) {
		distance := levenshtein.ComputeDistance(strings.ToLower(wanted), strings.ToLower(text.Cut(name, maxShownName)))
		if name != wanted && (nearest == "" || distance < least) {
			nearest, least = name, distance
		}
	}
	return nearest
}
