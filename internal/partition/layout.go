package partition

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
)

const (
	// slowChange is how long a change of layout waits for a partition before the log says so, and again each time that the wait has doubled.
	slowChange = 30 * time.Second
	// markerInterval is how often a partition that has not answered is checked for its marker.
	markerInterval = time.Second
)

// TakeOver makes this replica the reader, and brings the number of partitions to that of its settings.
// locked is the channel that has the work queue's lock, and ctx must end when that channel closes. The Log must have been synced since.
// It returns nil if the settings ask for no partitions: the work queue is then consumed as it is.
func TakeOver(ctx context.Context, c Config, locked topology.OnChannel) (*Reader, error) {
	// A new term shuts out an earlier reader that is still in the middle of a change.
	layout := c.Log.Layout()
	layout, err := c.Log.ReplaceLayout(ctx, layout, layout.Partitions)
	if err != nil {
		return nil, err
	}
	wanted := c.Plan.AllPartitions(c.Plan.Partitions)
	if err := c.Declarer.Provide(ctx, wanted...); err != nil {
		return nil, err
	}
	// Only the reader repairs partitions: any other replica might bring back those that a later reader has deleted.
	context.AfterFunc(ctx, func() { c.Declarer.Forget(wanted...) })

	if layout.Partitions != len(wanted) {
		if err := c.change(ctx, layout, locked); err != nil {
			return nil, err
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	return &Reader{Config: c, partitions: wanted, lines: map[string][]move{}}, nil
}

// change goes by way of a layout without partitions, so that no key has a consumer in the old layout and one in the new.
func (c Config) change(ctx context.Context, layout keylog.Layout, locked topology.OnChannel) (err error) {
	fields := watermill.LogFields{"from": layout.Partitions, "to": c.Plan.Partitions}
	if old := c.Plan.AllPartitions(layout.Partitions); len(old) > 0 {
		c.Logger.Info("The number of partitions is to change, and new messages wait until the old partitions are empty", fields)
		if err := c.awaitEmpty(ctx, old); err != nil {
			return err
		}
		if layout, err = c.Log.ReplaceLayout(ctx, layout, 0); err != nil {
			return err
		}
		if err := c.remove(ctx, old, locked); err != nil {
			return err
		}
	}
	if _, err = c.Log.ReplaceLayout(ctx, layout, c.Plan.Partitions); err == nil {
		c.Logger.Info("The number of partitions has changed", fields)
	}
	return err
}

// awaitEmpty puts a marker at the end of each partition, whose consumer answers when it has settled all that came before.
// A count would not do: it leaves out the messages that a consumer holds.
func (c Config) awaitEmpty(ctx context.Context, partitions []topology.Endpoint) error {
	defer c.Declarer.Forget(partitions...)
	markers := make([]marker, len(partitions))
	for i, partition := range partitions {
		token, answered, forget := c.Log.Expect()
		defer forget()
		markers[i] = marker{partition, token, answered}
		if err := c.Mover.Publish(ctx, partition, wire.Marker(token)); err != nil {
			return err
		}
	}
	began, patience := time.Now(), slowChange
	for len(markers) > 0 {
		select {
		case <-markers[0].answered:
			markers = markers[1:]
		case <-time.After(markerInterval):
			if time.Since(began) > patience {
				c.Logger.Error("New messages still wait for the number of partitions to change",
					fmt.Errorf("queue %q has not been worked off in %s", markers[0].partition.Queue, patience), nil)
				patience *= 2
			}
			if err := c.repeatMarkers(ctx, markers); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

type marker struct {
	partition topology.Endpoint
	token     string
	answered  <-chan struct{}
}

// repeatMarkers replaces those that may be gone: purged, expired, or dropped by a consumer that got them a second time.
// A partition with ready messages gets none, so the repeats cannot outgrow its consumer's prefetch.
func (c Config) repeatMarkers(ctx context.Context, markers []marker) error {
	for _, m := range markers {
		if flow.Closed(m.answered) {
			continue
		}
		if state, err := c.Connection.Count(ctx, m.partition.Queue); state.Messages > 0 || err != nil && !broker.IsDeleted(err) {
			continue
		}
		if err := c.Mover.Publish(ctx, m.partition, wire.Marker(m.token)); err != nil {
			return err
		}
	}
	return nil
}

// remove deletes partitions that have been worked off, once their consumers have left. All that can be in them is a repeat.
func (c Config) remove(ctx context.Context, partitions []topology.Endpoint, locked topology.OnChannel) error {
	deadline := time.Now().Add(slowChange)
	for _, partition := range partitions {
		for time.Now().Before(deadline) {
			if state, err := c.Connection.Count(ctx, partition.Queue); broker.IsRefusal(err) || err == nil && state.Consumers == 0 {
				break
			}
			if !flow.Sleep(PollInterval/5, ctx.Done()) {
				return ctx.Err()
			}
		}
	}
	if !c.Declarer.MayDeclare() {
		c.Logger.Info("The old partitions are out of use, and can be deleted", watermill.LogFields{"first": partitions[0].Queue})
		return nil
	}
	// On the lock's own channel, a reader that has lost the lock cannot delete what its successor uses again.
	return locked(ctx, func(channel *amqp.Channel) (failures error) {
		for _, partition := range partitions {
			_, err := channel.QueueDelete(partition.Queue, false, false, false)
			failures = errors.Join(failures, err)
		}
		return failures
	})
}
