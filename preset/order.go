package preset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/topology"
)

func (c *checks) keys(holdKeys, partitions int) {
	c.require(holdKeys >= 0 && holdKeys <= keylog.MaxHolds, "hold-keys", fmt.Sprint("be from 0 to ", keylog.MaxHolds), holdKeys)
	c.require(partitions >= 0 && partitions <= keylog.MaxPartitions, "partitions", fmt.Sprint("be from 0 to ", keylog.MaxPartitions), partitions)
}

// checkHoldKeys refuses a hold-keys that has no key to hold.
func (s setup) checkHoldKeys() error {
	if _, some := s.ordered(); s.settings.HoldKeys > 0 && !some {
		return errors.New("hold-keys needs order-by, to know a message's key")
	}
	for _, queue := range slices.Sorted(maps.Keys(s.settings.Queues)) {
		if s.settings.Queues[queue].HoldKeys > 0 && s.orderOf(queue) == nil {
			return fmt.Errorf("hold-keys of queue %q needs order-by, to know a message's key", queue)
		}
	}
	return nil
}

// orderNameOf returns the metadata key that orders a queue, or "" if a function does or nothing.
func (s setup) orderNameOf(queue string) string {
	switch own := s.settings.Queues[queue].OrderBy; {
	case s.hooks.orderBy[queue] != nil, own == "" && s.hooks.orderBy[allQueues] != nil:
		return ""
	case own != "":
		return own
	}
	return s.settings.OrderBy
}

func (s setup) holdKeysOf(queue string) int {
	if s.orderOf(queue) == nil {
		return 0
	}
	return cmp.Or(s.settings.Queues[queue].HoldKeys, s.settings.HoldKeys)
}

func (s setup) partitionsOf(queue string) int {
	return cmp.Or(s.settings.Queues[queue].Partitions, s.settings.Partitions)
}

// keyLogConfig describes the list of a queue's held keys.
func (p *Preset) keyLogConfig(s source, plan *topology.Plan) keylog.Config {
	stream := plan.KeyLog()
	return keylog.Config{
		Stream: stream.Queue, Connection: p.declaring, Reconnect: s.reconnect(), Logger: p.logger,
		Publish: func(ctx context.Context, entry amqp091.Publishing) error { return p.mover.Publish(ctx, stream, entry) },
	}
}
