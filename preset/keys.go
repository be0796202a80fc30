package preset

import (
	"errors"
	"math"

	file "github.com/spillway/spillway/internal/settingsfile"
)

// keysOf lists the keys of a settings file, each bound to its field of s.
func keysOf(s *Settings) []file.Key {
	r, t := &s.Retry, &s.Topology
	return []file.Key{
		file.Scalar("acknowledge-mode", &s.AcknowledgeMode, file.Word).InSpring(),
		file.Scalar("default-requeue-rejected", &s.DefaultRequeueRejected, file.Bool).InSpring(),
		file.Scalar("prefetch", &s.Prefetch, file.Int).InSpring(),
		file.Scalar("concurrency", &s.Concurrency, file.Int).InSpring(),
		file.Scalar("retry.enabled", &r.Enabled, file.Bool).InSpring(),
		file.Scalar("retry.max-attempts", &r.MaxAttempts, file.Int).InSpring(),
		file.Scalar("retry.max-retries", &r.MaxAttempts, attemptsFromRetries).InSpring(),
		file.Scalar("retry.initial-interval", &r.InitialInterval, file.Duration).InSpring(),
		file.Scalar("retry.multiplier", &r.Multiplier, file.Float).InSpring(),
		file.Scalar("retry.max-interval", &r.MaxInterval, file.Duration).InSpring(),
		file.Scalar("retry.stateless", &r.Stateless, file.Bool).InSpring(),

		file.Scalar("requeue-pause", &s.RequeuePause, file.Duration),
		file.Scalar("retry.jitter", &r.Jitter, file.Float),
		file.Scalar("retry.attempt-timeout", &r.AttemptTimeout, file.Duration),
		file.Scalar("retry.max-retry-after", &r.MaxRetryAfter, file.Duration),
		file.List("delayed-retry", &s.DelayedRetry, maxRounds, file.Duration),
		file.Scalar("recoverer", &s.Recoverer, file.Word),
		file.Scalar("poison-recoverer", &s.PoisonRecoverer, file.Word),
		file.Scalar("outage.after", &s.Outage.After, file.Int).Everyday(),
		file.Scalar("outage.probe-interval", &s.Outage.ProbeInterval, file.Duration).Everyday(),
		file.Scalar("outage.max-probe-interval", &s.Outage.MaxProbeInterval, file.Duration).Everyday(),
		file.Scalar("rate-limit", &s.RateLimit, file.Float).Everyday(),

		file.Scalar("order-by", &s.OrderBy, file.Text).Everyday(),
		file.Scalar("hold-keys", &s.HoldKeys, file.Int).Everyday(),
		file.Scalar("partitions", &s.Partitions, file.Int).Everyday(),
		file.Scalar("broker-reject", &s.BrokerReject, file.Bool),
		file.Scalar("drain-timeout", &s.DrainTimeout, file.Duration),
		file.Scalar("crash-limit", &s.CrashLimit, file.Int),
		file.Scalar("finish-on-disconnect", &s.FinishOnDisconnect, file.Bool).Everyday(),
		file.List("addresses", &s.Addresses, maxAddresses, uncheckedAddress).Everyday(),
		file.Scalar("allow-unroutable", &s.AllowUnroutable, file.Bool).Everyday(),
		file.Scalar("lazy-connect", &s.LazyConnect, file.Bool).Everyday(),
		file.Scalar("broker-timeout", &s.BrokerTimeout, file.Duration),
		file.Scalar("stack-traces", &s.StackTraces, file.Bool),

		file.Scalar("fleet.service", &s.Fleet.Service, file.Text).Everyday(),
		file.Scalar("fleet.version", &s.Fleet.Version, file.Text).Everyday(),
		file.Scalar("fleet.prefix", &s.Fleet.Prefix, file.Text).Everyday(),
		file.Scalar("rate-limit-scope", &s.RateLimitScope, file.Word).Everyday(),

		file.Scalar("topology.declare", &t.Declare, file.Bool),
		file.Scalar("topology.dead-letter-arguments", &t.DeadLetterArguments, file.Bool),
		file.Scalar("topology.queue-type", &t.QueueType, file.Word),
		file.Scalar("topology.retry-exchange", &t.RetryExchange, file.Text),
		file.Scalar("topology.keep-routing-key", &t.KeepRoutingKey, file.Bool).Everyday(),
		file.Scalar("topology.priorities", &t.Priorities, file.Bool).Everyday(),
		file.Scalar("topology.policy-priority", &t.PolicyPriority, file.Int).Everyday(),
		file.Scalar("topology.error.exchange", &t.Error.Exchange, file.Text),
		file.Scalar("topology.error.routing-key", &t.Error.RoutingKey, file.Text),
		file.Scalar("topology.error.queue", &t.Error.Queue, file.Text),
		file.Scalar("topology.dead-letter.exchange", &t.DeadLetter.Exchange, file.Text),
		file.Scalar("topology.dead-letter.routing-key", &t.DeadLetter.RoutingKey, file.Text),
		file.Scalar("topology.dead-letter.queue", &t.DeadLetter.Queue, file.Text),
	}
}

// queueFields holds the settings of single queues while a file is read, since a map's values have no address.
type queueFields map[string]*QueueSettings

func (f queueFields) keysOf(queue string) []file.Key {
	if f[queue] == nil {
		f[queue] = &QueueSettings{}
	}
	return []file.Key{
		file.Scalar("prefetch", &f[queue].Prefetch, file.Int),
		file.Scalar("concurrency", &f[queue].Concurrency, file.Int),
		file.Scalar("order-by", &f[queue].OrderBy, file.Text),
		file.Scalar("hold-keys", &f[queue].HoldKeys, file.Int),
		file.Scalar("partitions", &f[queue].Partitions, file.Int),
	}
}

func (f queueFields) settings() map[string]QueueSettings {
	if len(f) == 0 {
		return nil
	}
	queues := make(map[string]QueueSettings, len(f))
	for queue, fields := range f {
		queues[queue] = *fields
	}
	return queues
}

// attemptsFromRetries is for Spring Boot 4, which does not count the first call.
func attemptsFromRetries(value string) (int, error) {
	retries, err := file.Int(value)
	if err == nil && retries < 0 {
		err = errors.New("0 or more")
	}
	return min(retries, math.MaxInt32-1) + 1, err
}

// uncheckedAddress leaves the check to validation. A parser's error quotes the value, which may be a URI with a password.
func uncheckedAddress(value string) (string, error) { return value, nil }
