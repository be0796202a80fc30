package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/keylog"
)

// A node that dies while it declares or deletes a quorum queue can leave a queue that never works, and that looks like one in an election.
// Only the first may be deleted. So the list of keys calls a key's queue unproven from before either step until the queue has confirmed a message.
// No follower is acked meanwhile, and so an unproven queue has none that could be lost.

var errFollowersLeft = errors.New("the key's queue is not empty yet")

func unprovenEntry(k *heldKey) keylog.Hold {
	return keylog.Hold{Digest: keyhash.Digest("queue " + k.digest), State: keylog.Unproven, Since: time.Now()}
}

func (h *holds) isUnproven(k *heldKey) bool {
	_, listed := h.log.Hold(unprovenEntry(k).Digest)
	return listed
}

// declareQueue is called with mu.
func (h *holds) declareQueue(ctx context.Context, k *heldKey) error {
	if !k.lookedUp {
		if err := h.markIfMissing(ctx, k); err != nil {
			return err
		}
		k.lookedUp = true
	}
	return h.session.Declarer.DeclareHeld(ctx, k.queue)
}

// markIfMissing asks the node that gave this session its lock, and so knows of all that earlier sessions have declared. Another node may lag.
func (h *holds) markIfMissing(ctx context.Context, k *heldKey) error {
	n := h.session
	switch _, err := n.connection.Count(ctx, k.queue.Queue); {
	case n.channel.IsClosed():
		return amqp.ErrClosed
	case broker.IsDeleted(err):
		return h.tenure.Put(ctx, unprovenEntry(k))
	case broker.IsRefusal(err):
		return nil // Declaring the queue mends that, or explains it.
	default:
		return err
	}
}

// clearUnproven is for a queue that has confirmed a message, or is gone.
func (h *holds) clearUnproven(k *heldKey) error {
	if !h.isUnproven(k) {
		return nil
	}
	return h.tenure.End(h.session.alive, unprovenEntry(k).Digest)
}

// discardIfUnproven is for a queue that has failed. The next try declares it anew.
func (h *holds) discardIfUnproven(k *heldKey, cause error) {
	// On a cluster, a new queue is unroutable until every node has heard of it.
	if h.isUnproven(k) && !errors.Is(cause, broker.ErrUnroutable) {
		if err := h.deleteQueue(k); err != nil && h.session.alive.Err() == nil {
			h.session.Logger.Error("A held key's queue has never worked, and cannot be replaced yet", err, watermill.LogFields{"queue": k.queue.Queue})
		}
	}
}

// deleteEmptyQueue is for a closing key whose followers have run.
func (h *holds) deleteEmptyQueue(ctx context.Context, k *heldKey) error {
	switch queue, err := h.session.connection.Count(ctx, k.queue.Queue); {
	case err != nil && !broker.IsDeleted(err):
		return err
	case queue.Messages > 0:
		return errFollowersLeft
	}
	if err := h.tenure.Put(ctx, unprovenEntry(k)); err != nil {
		return err
	}
	if err := h.deleteQueue(k); err != nil {
		return err
	}
	return h.clearUnproven(k)
}

// deleteQueue uses the session's own connection, so that it fails if the key has become another session's.
// It takes a channel of its own: while a node is down, the broker does nothing else on that channel for five seconds.
func (h *holds) deleteQueue(k *heldKey) error {
	n := h.session
	return n.link.BoundedBy(n.alive, func() error {
		channel, err := n.link.Channel()
		if err != nil {
			return err
		}
		defer channel.Close()
		switch {
		case n.channel.IsClosed():
			return amqp.ErrClosed
		case !h.isUnproven(k):
			return errFollowersLeft
		}
		_, err = channel.QueueDelete(k.queue.Queue, false, false, false)
		return err
	})
}
