package errorqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
)

var (
	// ErrNoKeys means that a work queue has no list of held keys, as when hold-keys has never been set for it.
	ErrNoKeys = errors.New("the queue has no list of held keys")
	// ErrNotHeld means that the key which was to be released is not held.
	ErrNotHeld = errors.New("the key is not held")
)

// HeldKey is a key whose later messages wait in the broker for one message, under the setting hold-keys.
type HeldKey struct {
	// Queue is the work queue.
	Queue string
	// Key is escaped for display, and cut at 255 bytes. Digest is the 32 hex digits that identify it.
	Key, Digest string
	// Since is when the key was first held, in UTC.
	Since time.Time
	// State says where the message that holds the key is: "parked", "replayed" and not handled yet, "waiting" for a retry, or a crash "suspect".
	// It is "releasing" once that message holds it no longer, until those behind it have been handled.
	State string
	// MessageID is the producer's own for that message, if it has one, and ParkedIn the queue that it is parked in.
	MessageID, ParkedIn string
	// Behind counts the messages that wait.
	Behind int

	// culprit is the ID in that message's spillway-hold header.
	culprit string
}

// IsHeldBy reports whether a parked message is the one that holds the key.
func (k HeldKey) IsHeldBy(msg Message) bool {
	c := claimOf(msg)
	return c.work == k.Queue && c.holds(keylog.Hold{Digest: k.Digest, Message: k.culprit, State: keylog.State(k.State)}, k.ParkedIn)
}

// MayHoldKey reports whether the message held its key when it was parked. [Queue.HeldKeys] of its Origin tells whether it still does.
func (m Message) MayHoldKey() bool { return claimOf(m).digest != "" }

// claim is what a parked message says of the key that it holds. The zero claim holds none.
type claim struct {
	work, digest, culprit string
	// deadLettered is set if the broker has taken the message out of the work queue, on its way back there.
	deadLettered bool
}

// holds reports whether the message, which is in this queue, is the culprit of a hold. A copy that is on its way leaves any other without a claim.
func (c claim) holds(hold keylog.Hold, queue string) bool {
	if hold.Digest != c.digest || hold.Message != c.culprit {
		return false
	}
	switch hold.State {
	case keylog.Parked:
		return true
	case keylog.Waiting:
		return c.deadLettered || queue != "" && queue == hold.Destination
	}
	return hold.State == keylog.Replayed && c.deadLettered
}

func claimOf(msg Message) claim {
	digest := header.String(msg.Delivery.Headers[header.HeldKey])
	if !keyhash.IsDigest(digest) || msg.Origin == "" {
		return claim{}
	}
	// A copy has no x-death, so any entry is from after the latest.
	deaths := wire.Deaths(msg.Delivery.Headers)
	return claim{msg.Origin, digest, header.String(msg.Delivery.Headers[header.Hold]), len(deaths) > 0 && deaths[0].Queue == msg.Origin}
}

// HeldKeys lists the held keys of a work queue, the oldest first. It takes no message, and may be called during another operation.
func (q *Queue) HeldKeys(ctx context.Context, work string) ([]HeldKey, error) {
	log, err := q.openKeys(ctx, work, "")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	keys := []HeldKey{}
	for _, hold := range log.Holds() {
		key, err := q.describeHold(ctx, work, hold)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// ReleaseOptions adjusts ReleaseKey.
type ReleaseOptions struct {
	// By says who releases, for the service's log. The default is the user in the broker's URL.
	By string
	// Exchange is as in ReplayOptions.
	Exchange string
}

// ReleaseKey lets a key of a work queue go on without the message that holds it, and returns the key as it was.
// That message stays where it is, and runs out of order if it comes back. The key can also be given by its Digest.
//
// The order is stored in the broker, so a service that is down follows it when it starts.
func (q *Queue) ReleaseKey(ctx context.Context, work, key string, options ReleaseOptions) (HeldKey, error) {
	log, err := q.openKeys(ctx, work, options.Exchange)
	if err != nil {
		return HeldKey{}, err
	}
	defer log.Close()
	hold, held := log.Hold(keyhash.Digest(key))
	if !held {
		hold, held = log.Hold(key)
	}
	if !held {
		hold, held = suspectOf(log, key)
	}
	if !held {
		return HeldKey{}, fmt.Errorf("%w: %.300q in queue %q", ErrNotHeld, key, work)
	}
	released, err := q.describeHold(ctx, work, hold)
	if err != nil {
		return HeldKey{}, err
	}
	if hold.State == keylog.Suspect {
		return released, log.End(ctx, hold.Digest) // Nothing has been put aside behind a suspect.
	}
	return released, log.Release(ctx, hold.Digest, hold.Message, cmp.Or(options.By, q.user))
}

// suspectOf finds a suspect by its key, since its entry has the digest of the message.
func suspectOf(log *keylog.Log, key string) (keylog.Hold, bool) {
	for _, hold := range log.Holds() {
		if hold.State == keylog.Suspect && hold.Key == key {
			return hold, true
		}
	}
	return keylog.Hold{}, false
}

func (q *Queue) openKeys(ctx context.Context, work, exchange string) (*keylog.Log, error) {
	stream := work + topology.KeyLogSuffix
	missing := fmt.Errorf("%w: %.300q does not exist", ErrNoKeys, stream)
	if !isShortString(topology.HeldName(work, keyhash.Digest(""))) {
		return nil, missing
	}
	log, err := keylog.Open(ctx, keylog.Config{
		Stream: stream, Connection: q.counting, Logger: watermill.NopLogger{},
		Reconnect: backoff.Exponential{Initial: time.Second, Multiplier: 1, Max: time.Second},
		Publish: func(ctx context.Context, entry amqp.Publishing) error {
			return q.publisher.Publish(ctx, broker.Target{Exchange: exchange, RoutingKey: stream}, entry)
		},
	})
	if broker.IsDeleted(err) {
		return nil, missing
	}
	return log, err
}

// checkNotHeld keeps every operation off the messages behind a held key. Whatever takes them, even for a look, can get in the way of their release.
func (q *Queue) checkNotHeld(ctx context.Context) error {
	work, digest, isHeldQueue := topology.ParseHeldName(q.name)
	if !isHeldQueue {
		return nil
	}
	log, err := q.openKeys(ctx, work, "")
	if errors.Is(err, ErrNoKeys) {
		return nil
	} else if err != nil {
		return err
	}
	defer log.Close()
	if _, held := log.Hold(digest); held {
		return fmt.Errorf("queue %q has the messages behind a held key, and even a look could break their order: release the key to let them run", q.name)
	}
	return nil
}

func (q *Queue) describeHold(ctx context.Context, work string, hold keylog.Hold) (HeldKey, error) {
	key := HeldKey{
		Queue: work, Key: hold.Key, Digest: hold.Digest, Since: hold.Since, State: string(hold.State),
		MessageID: hold.UUID, culprit: hold.Message,
	}
	if hold.State == keylog.Parked {
		key.ParkedIn = hold.Destination
	}
	followers, err := inspect(ctx, q.counting, topology.HeldName(work, hold.Digest))
	if err != nil && !errors.Is(err, ErrNoQueue) {
		return HeldKey{}, err
	}
	key.Behind = max(followers.Messages-hold.Markers, 0)
	return key, nil
}

// keyLists has, for one operation, each work queue's list of keys or why that cannot be read.
type keyLists struct {
	queue    *Queue
	exchange string
	opened   map[string]keyList
}

type keyList struct {
	log *keylog.Log
	err error
}

func (q *Queue) newKeyLists(exchange string) *keyLists {
	return &keyLists{queue: q, exchange: exchange, opened: map[string]keyList{}}
}

// of returns nil if the claim is on no key that can be held.
func (l *keyLists) of(ctx context.Context, c claim) (*keylog.Log, error) {
	if c.digest == "" {
		return nil, nil
	}
	list, known := l.opened[c.work]
	if !known {
		if list.log, list.err = l.queue.openKeys(ctx, c.work, l.exchange); errors.Is(list.err, ErrNoKeys) {
			list.err = nil
		}
		l.opened[c.work] = list
	}
	return list.log, list.err
}

func (l *keyLists) close() {
	for _, list := range l.opened {
		if list.log != nil {
			list.log.Close()
		}
	}
}

// beforeReplay is [keylog.Log.BeforeReplay]. A failure is only a warning, since the key is released all the same once the message has succeeded.
func (l *keyLists) beforeReplay(ctx context.Context, msg Message) (replayed func()) {
	warn := func(err error) {
		if err != nil {
			l.queue.warn(fmt.Errorf("until message %s is handled, its key is listed as parked: %w", msg.ID, err))
		}
	}
	c := claimOf(msg)
	log, err := l.of(ctx, c)
	if log == nil {
		return func() { warn(err) }
	}
	note := log.BeforeReplay(c.digest, c.culprit)
	return func() { warn(note(context.WithoutCancel(ctx))) }
}

// releaser releases the keys of the messages that one Drop deletes.
type releaser struct {
	DropOptions
	*keyLists
	released []HeldKey
}

// release comes before the message is deleted: a crash in between must not leave a key held by a message that is gone.
func (r *releaser) release(ctx context.Context, c claim) error {
	log, err := r.of(ctx, c)
	if log == nil {
		return err
	}
	hold, _ := log.Hold(c.digest)
	// In a cluster this node's copy of the list can lag, and a hold that is missed here would last for good.
	if !c.holds(hold, r.queue.name) && !r.DryRun {
		if err := log.Sync(ctx); err != nil {
			return err
		}
		hold, _ = log.Hold(c.digest)
	}
	if !c.holds(hold, r.queue.name) {
		return nil
	}
	key, err := r.queue.describeHold(ctx, c.work, hold)
	if err == nil && !r.DryRun {
		err = log.Release(ctx, c.digest, c.culprit, cmp.Or(r.By, r.queue.user))
	}
	if err == nil {
		r.released = append(r.released, key)
	}
	return err
}
