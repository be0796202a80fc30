package consumer

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/topology"
)

// Config describes a Subscription.
type Config struct {
	// Connection is shared with other subscriptions. OwnConnection returns one that is not.
	Connection    *broker.Connection
	OwnConnection func() *broker.Connection
	Reconnect     backoff.Exponential
	Logger        watermill.LoggerAdapter
	Group         *Group

	Pipeline  *pipeline.Pipeline
	Queue     *pipeline.Queue
	Marshaler amqp.Marshaler
	// Prepare is called before consuming starts, and each time that it starts again.
	Prepare func(context.Context, topology.OnChannel) error
	// AutoDelete is set if the queue would be deleted with its last consumer.
	AutoDelete bool

	// Consume holds the arguments of basic.consume and basic.qos. Its prefetch count must be positive.
	Consume amqp.ConsumeConfig
	// AwaitOrders, if set, returns when the scheduler knows the fleet's orders, or waiting for them is of no use.
	AwaitOrders func(context.Context)

	Concurrency int
	// OrderBy, if set, returns a message's key, or "" for none.
	OrderBy func(*message.Message) string
	// OrderName is the metadata key that OrderBy reads, if that is all it does.
	OrderName string

	DrainTimeout       time.Duration
	FinishOnDisconnect bool
	// LazyConnect lets Open succeed while the broker is down.
	LazyConnect bool
	// CutShort ends a drain at once.
	CutShort <-chan struct{}

	// These serve held keys and partitions.
	KeyLog   keylog.Config
	Mover    *mover.Mover
	Declarer *topology.Declarer

	// CrashLimit is 0 if that is off.
	CrashLimit int
	// MayCount is true if the user has the configure permission, which some brokers want for telling a queue's depth.
	MayCount bool
}
