package preset

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/topology"
)

const (
	maxPrefetch         = math.MaxUint16
	maxWaitQueues       = 32
	maxRounds           = 1000
	maxStatefulAttempts = 10_000
	// maxDelay stays under the largest TTL that every broker version accepts.
	maxDelay = 45 * 24 * time.Hour
)

// settingError lets ParseSettings find the line of a setting that is out of range.
type settingError struct {
	key, problem string
	// because is the other setting, if any, that makes this one wrong.
	because string
}

// Error names the setting both ways, as in "Retry.MaxAttempts (retry.max-attempts)".
func (e *settingError) Error() string {
	var field strings.Builder
	for word := range strings.SplitSeq(strings.ReplaceAll(e.key, ".", ".-"), "-") {
		field.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return fmt.Sprintf("%s (%s) %s", field.String(), e.key, e.problem)
}

type checks []*settingError

func (c *checks) require(ok bool, key, rule string, value any) {
	c.requireBecause("", ok, key, rule, value)
}

func (c *checks) requireBecause(other string, ok bool, key, rule string, value any) {
	if !ok {
		*c = append(*c, &settingError{key, fmt.Sprintf("must %s, but is %q", rule, text.Cut(fmt.Sprint(value), 60)), other})
	}
}

func (c checks) err() (all error) {
	for _, problem := range c {
		all = errors.Join(all, problem)
	}
	return all
}

func oneOf[T comparable](value T, allowed ...T) bool { return slices.Contains(allowed, value) }

func validate(config amqp.Config, settings Settings) error {
	if err := settings.problems().err(); err != nil {
		return fmt.Errorf("invalid settings: %w", err)
	}
	if err := config.ValidateSubscriber(); err != nil {
		return fmt.Errorf("invalid amqp.Config: %w", err)
	}
	return nil
}

func (s Settings) problems() checks {
	c := s.Policy.problems()
	c.require(s.Prefetch >= 0 && s.Prefetch <= maxPrefetch, "prefetch", "be from 0 to 65535", s.Prefetch)
	c.require(s.Concurrency >= 1 && s.Concurrency <= maxPrefetch, "concurrency", "be from 1 to 65535", s.Concurrency)
	c.require(s.DrainTimeout >= 0, "drain-timeout", "not be negative", s.DrainTimeout)
	c.require(s.CrashLimit >= 0, "crash-limit", "not be negative", s.CrashLimit)
	c.require(s.BrokerTimeout > 0, "broker-timeout", "be positive", s.BrokerTimeout)

	t := s.Topology
	c.require(oneOf(t.QueueType, "", topology.Classic, topology.Quorum), "topology.queue-type", "be classic, quorum or empty", t.QueueType)
	c.require(!strings.Contains(t.RetryExchange, queuePlaceholder), "topology.retry-exchange", "be one name for all queues", t.RetryExchange)
	c.destination("topology.error", t.Error)
	c.destination("topology.dead-letter", t.DeadLetter)
	c.requireBecause("topology.error.routing-key", t.Error.Exchange != t.DeadLetter.Exchange || t.Error.RoutingKey != t.DeadLetter.RoutingKey || t.Error == t.DeadLetter,
		"topology.dead-letter.routing-key", "differ from the error routing key on the same exchange", t.DeadLetter.RoutingKey)
	return c
}

func (c *checks) destination(key string, d Destination) {
	for _, name := range [][2]string{{"exchange", d.Exchange}, {"routing-key", d.RoutingKey}, {"queue", d.Queue}} {
		c.require(name[1] != "" && len(name[1]) <= 255, key+"."+name[0], "be 1 to 255 bytes long", name[1])
	}
	c.requireBecause(key+".queue", !strings.Contains(d.Queue, queuePlaceholder) || strings.Contains(d.Exchange+d.RoutingKey, queuePlaceholder),
		key+".routing-key", "contain {queue} when the queue's name does, or every queue would get every message", d.RoutingKey)
	c.require(d.Queue != queuePlaceholder, key+".queue", "not be the work queue itself", d.Queue)
}

func (p Policy) problems() checks {
	var c checks
	c.require(oneOf(p.AcknowledgeMode, AckAuto, AckManual, AckNone), "acknowledge-mode", "be auto, manual or none", p.AcknowledgeMode)
	c.require(p.RequeuePause > 0, "requeue-pause", "be positive", p.RequeuePause)
	c.require(oneOf(p.Recoverer, Republish, Reject, Requeue), "recoverer", "be republish, reject or requeue", p.Recoverer)
	c.require(oneOf(p.PoisonRecoverer, Republish, Reject, Requeue), "poison-recoverer", "be republish, reject or requeue", p.PoisonRecoverer)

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
		queues := len(newSchedule(p).waits)
		c.require(queues <= maxWaitQueues, key, "need at most 32 different waits, each of which is a queue", fmt.Sprint(queues, " waits"))
	}
	return c
}
