package preset

import "time"

// Settings configures a Preset. Start from [DefaultSettings] or [ParseSettings]:
// the zero value is not valid. Each field's comment gives its key in a settings file.
type Settings struct {
	// Policy applies to every handler that ForHandler does not name.
	Policy

	// Prefetch (prefetch) is how many unsettled messages the broker sends to each subscription.
	// The default, 0, keeps that of the amqp.Config. A Subscriber raises it to Concurrency,
	// and takes 250 where the amqp.Config sets no limit.
	Prefetch int

	// Concurrency (concurrency) is how many handlers run at once on each subscription.
	// Default 1, which keeps the order. Needs a Subscriber, except with AckNone.
	Concurrency int

	// OrderBy (order-by) names a metadata key. Messages with the same value for it are handled one at a time and in
	// the queue's order, whatever the concurrency. Default none; see also WithOrderBy. Needs a Subscriber.
	OrderBy string

	// HoldKeys (hold-keys) makes the later messages of a key wait in the broker while one of its messages is parked, waits
	// in the broker or is a crash suspect. It is the most keys of a queue that may be held, up to 1000; at that number the handler pauses.
	// Default 0, with which a parked message's key goes on. It applies to the queues that have an order. Needs a Subscriber.
	HoldKeys int

	// Partitions (partitions) spreads a queue's messages by key over so many queues, up to 256, which the replicas share out.
	// With 1, all replicas but one stand by. Default 0, with which the queue is consumed as it is. Needs a Subscriber.
	Partitions int

	// Queues (queues) gives single queues, by name, their own [QueueSettings]. Needs a Subscriber.
	Queues map[string]QueueSettings

	// BrokerReject (broker-reject) makes a reject a basic.reject, so that the broker dead-letters the
	// message by the queue's arguments or a policy. That is unconfirmed, records no error, and
	// destroys the message if the queue has no dead-letter route. Default false. Needs a Subscriber.
	BrokerReject bool

	// DrainTimeout (drain-timeout) is how long running handlers get to finish at shutdown.
	// Keep it below the router's CloseTimeout. Default 10s. Needs a Subscriber.
	DrainTimeout time.Duration

	// CrashLimit (crash-limit) parks a message that has killed the process this many times
	// while running alone. Default 0, which is off. Needs a Subscriber.
	CrashLimit int

	// FinishOnDisconnect (finish-on-disconnect) lets running handlers keep a live context, for up to DrainTimeout,
	// when the connection is lost. Their messages are delivered again either way. Default false. Needs a Subscriber.
	FinishOnDisconnect bool

	// Addresses (addresses) lists the nodes of a cluster as host:port, in place of the URI's host. Default none.
	Addresses []string

	// AllowUnroutable (allow-unroutable) makes it no error for a Publisher's message
	// to reach no queue, as suits events that may have no listener. Default false.
	AllowUnroutable bool

	// LazyConnect (lazy-connect) lets New, NewPublisher, NewSubscriber and its Subscribe succeed while the broker is down.
	// Health is ill until they have connected. A login that the broker refuses is still an error. Default false.
	LazyConnect bool

	// BrokerTimeout (broker-timeout) bounds connecting, each declaration and each confirmed publish. Default 10s.
	BrokerTimeout time.Duration

	// StackTraces (stack-traces) puts a panic's stack in the parked message. Default true.
	StackTraces bool

	// Fleet (fleet) lets operators see, pause and limit all replicas together. Default none.
	Fleet Fleet

	// RateLimitScope (rate-limit-scope) says whether each process has Policy.RateLimit to itself. Default ScopeProcess, also if empty.
	RateLimitScope RateLimitScope

	// Topology (topology) names the exchanges and queues, and says how they are declared.
	Topology Topology
}

// QueueSettings replaces some of [Settings] for one queue. A field that is left zero keeps the value there.
type QueueSettings struct {
	// Prefetch (prefetch) and Concurrency (concurrency) are as in Settings.
	Prefetch, Concurrency int

	// OrderBy (order-by) is as in Settings.
	OrderBy string

	// HoldKeys (hold-keys) and Partitions (partitions) are as in Settings.
	HoldKeys, Partitions int
}

// Policy says what happens when a handler fails.
type Policy struct {
	// AcknowledgeMode (acknowledge-mode) says who acks a message, and when. Default AckAuto.
	AcknowledgeMode AckMode

	// DefaultRequeueRejected (default-requeue-rejected) matters only with retry off:
	// a failed message is requeued if it is true, and rejected if not. Default true.
	DefaultRequeueRejected bool

	// RequeuePause (requeue-pause) is the wait before a failed message is requeued. Default 1s.
	RequeuePause time.Duration

	// Retry (retry) describes one round of attempts.
	Retry Retry

	// DelayedRetry (delayed-retry) gives a message one more round of attempts after each of these
	// waits, which it spends in the broker. A wait of 0 sends it to the tail of its queue.
	// Default none. Needs RabbitMQ 3.10 or later.
	DelayedRetry []time.Duration

	// Recoverer (recoverer) takes a message whose attempts have run out. Default Republish.
	Recoverer Recovery

	// PoisonRecoverer (poison-recoverer) takes a message that failed permanently. Default Reject.
	PoisonRecoverer Recovery

	// Outage (outage) says when the handler pauses because a dependency is down, and how it finds out that it is back.
	Outage Outage

	// RateLimit (rate-limit) is the most calls of the handler in a second, in this process unless Settings.RateLimitScope says otherwise.
	// Default 0, which is no limit.
	RateLimit float64
}

// Outage says when a handler pauses, and how often it then tries one message as a probe.
type Outage struct {
	// After (after) pauses the handler when this many different messages in a row have failed.
	// Default 0, with which only middleware.Unavailable does.
	After int

	// ProbeInterval (probe-interval) is the wait before the first probe. It doubles, with jitter. Default 1s, also for 0.
	ProbeInterval time.Duration

	// MaxProbeInterval (max-probe-interval) is the longest wait between probes. Default 30s, also for 0.
	MaxProbeInterval time.Duration
}

// Retry describes one round of attempts.
type Retry struct {
	// Enabled (enabled) is true by default. With retry off there is one attempt and no recoverer:
	// a permanent error rejects, and DefaultRequeueRejected decides about any other.
	Enabled bool

	// MaxAttempts (max-attempts) counts the calls of a round, the first included. Default 3.
	MaxAttempts int

	// InitialInterval (initial-interval) is the wait after the first attempt. Default 1s.
	InitialInterval time.Duration

	// Multiplier (multiplier) makes each wait longer than the last. Default 1.
	Multiplier float64

	// MaxInterval (max-interval) is the longest wait between attempts. Default 10s.
	MaxInterval time.Duration

	// Jitter (jitter), from 0 to 1, moves each wait in the process by up to that fraction, either way. Default 0.
	Jitter float64

	// Stateless (stateless) keeps a round's attempts within one delivery. If it is false, each attempt
	// is a delivery of its own, the waits are spent in the broker, and the count survives a restart. Default true.
	Stateless bool

	// AttemptTimeout (attempt-timeout) is the deadline on each attempt's context. Default 0, which is none.
	AttemptTimeout time.Duration

	// MaxRetryAfter (max-retry-after) is the longest that middleware.RetryAfter may hold a message between attempts.
	// A message that asks for more than this and the longest wait queue together goes to the recoverer. Default 5m.
	MaxRetryAfter time.Duration
}

// AckMode says who acks a message, and when.
type AckMode string

const (
	// AckAuto acks when the handler has succeeded or the message is safe elsewhere.
	AckAuto AckMode = "auto"
	// AckManual leaves it to the handler, as [middleware.ManualAck] describes.
	AckManual AckMode = "manual"
	// AckNone acks before the handler runs, as [middleware.AckFirst] does.
	// There is one attempt, and a message that fails is logged and gone.
	AckNone AckMode = "none"
)

// Topology names the exchanges and queues, and says how they are declared.
type Topology struct {
	// Declare (declare) is true by default. Turn it off for a user without the configure
	// permission, and hand the output of Definitions to whoever has it.
	Declare bool

	// DeadLetterArguments (dead-letter-arguments) points a new work queue at DeadLetter, so that the broker
	// keeps what expires or passes the delivery limit. Turn it off while a program that knows nothing
	// of those arguments must still be able to declare the queue. Default true.
	DeadLetterArguments bool

	// QueueType (queue-type) is "classic" or "quorum", for new work queues whose amqp.Config names no type.
	// Default empty, which leaves it to the broker. Parking queues are quorum queues where the
	// work queue is known to be one, and classic otherwise.
	QueueType string

	// Error (error) takes republished messages. Default error.direct, error, error.queue.
	Error Destination

	// DeadLetter (dead-letter) takes rejected messages. Default dlx_exchange, dlx.route, dlx_queue.
	DeadLetter Destination

	// RetryExchange (retry-exchange) carries messages to the wait queues and back to their work queue.
	// The default, empty, is the broker's default exchange; name one for a user who may not write to that.
	RetryExchange string

	// KeepRoutingKey (keep-routing-key) sends retried, requeued and replayed messages back under their first routing key,
	// through exchanges of their own. Set it if a policy gives work queues a dead-letter exchange with no fixed key.
	// Where the queue's arguments do that, it is on anyway. Default false.
	KeepRoutingKey bool

	// Priorities (priorities) declares the wait queues for messages of priority 5 and above at the start, and puts them
	// in Definitions. Default false, with which they are declared when a message first needs them.
	Priorities bool

	// PolicyPriority (policy-priority) makes Definitions carry a policy of this priority, which keeps broader policies
	// of a lower one from deleting or trimming the wait, side and parking queues. Default 0, which is no policy.
	PolicyPriority int
}

// Destination is a durable queue, bound to a durable direct exchange.
// In each name, "{queue}" stands for the work queue, which gives every work queue its own.
type Destination struct {
	// Exchange (exchange), RoutingKey (routing-key) and Queue (queue) must all be set.
	Exchange, RoutingKey, Queue string
}

// DefaultSettings returns three attempts a second apart, after which a message is parked in error.queue.
// A message that fails permanently goes to dlx_queue at once.
func DefaultSettings() Settings {
	return Settings{
		Policy: Policy{
			AcknowledgeMode:        AckAuto,
			DefaultRequeueRejected: true,
			RequeuePause:           time.Second,
			Retry: Retry{
				Enabled:         true,
				MaxAttempts:     3,
				InitialInterval: time.Second,
				Multiplier:      1,
				MaxInterval:     10 * time.Second,
				Stateless:       true,
				MaxRetryAfter:   5 * time.Minute,
			},
			Recoverer:       Republish,
			PoisonRecoverer: Reject,
			Outage:          Outage{ProbeInterval: time.Second, MaxProbeInterval: 30 * time.Second},
		},
		Concurrency:   1,
		DrainTimeout:  10 * time.Second,
		BrokerTimeout: 10 * time.Second,
		StackTraces:   true,
		Topology: Topology{
			Declare:             true,
			DeadLetterArguments: true,
			Error:               Destination{Exchange: "error.direct", RoutingKey: "error", Queue: "error.queue"},
			DeadLetter:          Destination{Exchange: "dlx_exchange", RoutingKey: "dlx.route", Queue: "dlx_queue"},
		},
	}
}
