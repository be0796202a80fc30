package preset

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/spillway/spillway/internal/settingsfile"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/topology"
)

const (
	maxPrefetch         = math.MaxUint16
	maxNameLength       = 255
	maxAddresses        = 100
	maxWaitQueues       = 32
	maxRounds           = 1000
	maxStatefulAttempts = 10_000
	// maxDelay stays under the largest TTL that every broker version accepts.
	maxDelay = 45 * 24 * time.Hour
)

// settingError lets ParseSettings find the line of a setting that is out of range.
type settingError struct {
	field, key, problem string
	// because is the other setting, if any, that makes this one wrong.
	because string
}

// Error names the setting both ways, as in "Retry.MaxAttempts (retry.max-attempts)".
func (e *settingError) Error() string {
	return fmt.Sprintf("%s (%s) %s", e.field, text.Line(e.key, 300), e.problem)
}

// fieldOf returns the Go name of the setting with this key.
func fieldOf(key string) string {
	var field strings.Builder
	for word := range strings.SplitSeq(strings.ReplaceAll(key, ".", ".-"), "-") {
		field.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return field.String()
}

type checks []*settingError

func (c *checks) require(ok bool, key, rule string, value any) {
	c.requireBecause("", ok, key, rule, value)
}

func (c *checks) requireBecause(other string, ok bool, key, rule string, value any) {
	if !ok {
		*c = append(*c, &settingError{fieldOf(key), key, fmt.Sprintf("must %s, but is %q", rule, text.Refused(fmt.Sprint(value))), other})
	}
}

func (c checks) err() (all error) {
	for _, problem := range c {
		all = errors.Join(all, problem)
	}
	return all
}

func oneOf[T comparable](value T, allowed ...T) bool { return slices.Contains(allowed, value) }

// validateConfig accepts a config that can subscribe or publish.
func validateConfig(config amqp.Config) error {
	if err := config.ValidateSubscriber(); err != nil && config.ValidatePublisher() != nil {
		return fmt.Errorf("invalid amqp.Config: %w", err)
	}
	return nil
}

func (s Settings) problems() checks {
	c := s.Policy.problems()
	c.require(s.Prefetch >= 0 && s.Prefetch <= maxPrefetch, "prefetch", "be from 0 to 65535", s.Prefetch)
	c.require(s.Concurrency >= 1 && s.Concurrency <= maxPrefetch, "concurrency", "be from 1 to 65535", s.Concurrency)
	c.require(len(s.OrderBy) <= maxNameLength, "order-by", "be at most 255 bytes long", s.OrderBy)
	c.keys(s.HoldKeys, s.Partitions)
	for _, queue := range slices.Sorted(maps.Keys(s.Queues)) {
		c.queue(queue, s.Queues[queue])
	}
	c.addresses(s.Addresses)
	c.fleet(s)
	c.require(s.DrainTimeout >= 0, "drain-timeout", "not be negative", s.DrainTimeout)
	c.require(s.CrashLimit >= 0, "crash-limit", "not be negative", s.CrashLimit)
	c.require(s.BrokerTimeout > 0, "broker-timeout", "be positive", s.BrokerTimeout)

	t := s.Topology
	c.require(oneOf(t.QueueType, "", topology.Classic, topology.Quorum), "topology.queue-type", "be classic, quorum or empty", t.QueueType)
	c.require(!strings.Contains(t.RetryExchange, topology.QueuePlaceholder), "topology.retry-exchange", "be one name for all queues", t.RetryExchange)
	c.require(t.PolicyPriority >= 0, "topology.policy-priority", "not be negative", t.PolicyPriority)
	c.destination("topology.error", t.Error)
	c.destination("topology.dead-letter", t.DeadLetter)
	c.requireBecause("topology.error.routing-key", t.Error.Exchange != t.DeadLetter.Exchange || t.Error.RoutingKey != t.DeadLetter.RoutingKey || t.Error == t.DeadLetter,
		"topology.dead-letter.routing-key", "differ from the error routing key on the same exchange", t.DeadLetter.RoutingKey)
	return c
}

func (c *checks) queue(name string, q QueueSettings) {
	c.require(name != "" && len(name) <= maxNameLength, "queues", "have names that are 1 to 255 bytes long", name)

	var own checks
	own.require(q.Prefetch >= 0 && q.Prefetch <= maxPrefetch, "prefetch", "be from 0 to 65535", q.Prefetch)
	own.require(q.Concurrency >= 0 && q.Concurrency <= maxPrefetch, "concurrency", "be from 0 to 65535", q.Concurrency)
	own.require(len(q.OrderBy) <= maxNameLength, "order-by", "be at most 255 bytes long", q.OrderBy)
	own.keys(q.HoldKeys, q.Partitions)
	for _, problem := range own {
		problem.field = fmt.Sprintf("Queues[%q].%s", text.Cut(name, maxNameLength), problem.field)
		problem.key = settingsfile.QueueKeyName(name, problem.key)
	}
	*c = append(*c, own...)
}

func (c *checks) addresses(addresses []string) {
	c.require(len(addresses) <= maxAddresses, "addresses", "have at most 100 items", len(addresses))
	// The address itself is left out of the error: it may be a URI with a password.
	if i := slices.IndexFunc(addresses, func(address string) bool { return !isHostPort(address) }); i >= 0 {
		problem := fmt.Sprintf(`must each be a host and a port, as in "rabbit-1:5672", but number %d is not`, i+1)
		*c = append(*c, &settingError{field: "Addresses", key: "addresses", problem: problem})
	}
}

// hostName matches a DNS name or an IP address.
var hostName = regexp.MustCompile(`^[\w.:%-]+$`)

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0 && hostName.MatchString(host)
}

func (c *checks) destination(key string, d Destination) {
	for _, name := range [][2]string{{"exchange", d.Exchange}, {"routing-key", d.RoutingKey}, {"queue", d.Queue}} {
		c.require(name[1] != "" && len(name[1]) <= maxNameLength, key+"."+name[0], "be 1 to 255 bytes long", name[1])
	}
	c.requireBecause(key+".queue", !strings.Contains(d.Queue, topology.QueuePlaceholder) || strings.Contains(d.Exchange+d.RoutingKey, topology.QueuePlaceholder),
		key+".routing-key", "contain {queue} when the queue's name does, or every queue would get every message", d.RoutingKey)
	c.require(d.Queue != topology.QueuePlaceholder, key+".queue", "not be the work queue itself", d.Queue)
}

func (p Policy) problems() checks {
	var c checks
	c.require(oneOf(p.AcknowledgeMode, AckAuto, AckManual, AckNone), "acknowledge-mode", "be auto, manual or none", p.AcknowledgeMode)
	c.require(p.RequeuePause > 0, "requeue-pause", "be positive", p.RequeuePause)
	c.require(oneOf(p.Recoverer, Republish, Reject, Requeue), "recoverer", "be republish, reject or requeue", p.Recoverer)
	c.require(oneOf(p.PoisonRecoverer, Republish, Reject, Requeue), "poison-recoverer", "be republish, reject or requeue", p.PoisonRecoverer)
	c.require(p.RateLimit >= 0 && !math.IsInf(p.RateLimit, 0), "rate-limit", "be a number of at least 0", p.RateLimit)

	o := p.Outage
	c.require(o.After >= 0, "outage.after", "not be negative", o.After)
	c.require(o.ProbeInterval >= 0, "outage.probe-interval", "not be negative", o.ProbeInterval)
	c.requireBecause("outage.probe-interval", o.MaxProbeInterval == 0 || o.MaxProbeInterval >= max(o.ProbeInterval, 0),
		"outage.max-probe-interval", "be at least the probe interval of "+o.ProbeInterval.String(), o.MaxProbeInterval)

	r := p.Retry
	c.require(r.AttemptTimeout >= 0, "retry.attempt-timeout", "not be negative", r.AttemptTimeout)
	if !r.Enabled || p.AcknowledgeMode == AckNone {
		c.require(len(p.DelayedRetry) == 0, "delayed-retry", "be empty with retry off or acknowledge-mode none", p.DelayedRetry)
		return c
	}
	c.require(r.MaxAttempts >= 1, "retry.max-attempts", "be at least 1", r.MaxAttempts)
	c.require(r.InitialInterval >= 0, "retry.initial-interval", "not be negative", r.InitialInterval)
	c.require(r.Multiplier >= 1 && !math.IsInf(r.Multiplier, 0), "retry.multiplier", "be a number of at least 1", r.Multiplier)
	c.requireBecause("retry.initial-interval", r.MaxInterval >= r.InitialInterval,
		"retry.max-interval", "be at least the initial interval of "+r.InitialInterval.String(), r.MaxInterval)
	c.require(r.Jitter >= 0 && r.Jitter <= 1, "retry.jitter", "be from 0 to 1", r.Jitter)
	c.require(r.MaxRetryAfter > 0, "retry.max-retry-after", "be positive", r.MaxRetryAfter)
	c.require(len(p.DelayedRetry) <= maxRounds, "delayed-retry", "have at most 1000 waits", len(p.DelayedRetry))
	for _, delay := range p.DelayedRetry {
		c.require(delay >= 0 && delay <= maxDelay && delay%time.Millisecond == 0, "delayed-retry", "be whole milliseconds, from 0 to 45 days", delay)
	}
	if !r.Stateless {
		c.require(r.MaxAttempts <= maxStatefulAttempts, "retry.max-attempts", "be at most 10000 when retry is not stateless", r.MaxAttempts)
		c.require(r.MaxInterval <= maxDelay, "retry.max-interval", "be at most 45 days when retry is not stateless", r.MaxInterval)
	}
	if len(c) == 0 {
		key := "delayed-retry"
		if !r.Stateless {
			key = "retry.max-attempts"
		}
		queues := len(p.with(hooks{}).BrokerWaits())
		c.require(queues <= maxWaitQueues, key, "need at most 32 different waits, each of which is a queue", fmt.Sprint(queues, " waits"))
	}
	return c
}
