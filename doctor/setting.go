package doctor

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spillway/spillway/internal/topology"
)

// The keys of a policy. As a queue's argument, each begins with "x-".
const (
	keyExpires              = "expires"
	keyMessageTTL           = "message-ttl"
	keyMaxLength            = "max-length"
	keyMaxLengthBytes       = "max-length-bytes"
	keyOverflow             = "overflow"
	keyDeliveryLimit        = "delivery-limit"
	keyDeadLetterExchange   = "dead-letter-exchange"
	keyDeadLetterRoutingKey = "dead-letter-routing-key"
	keyDeadLetterStrategy   = "dead-letter-strategy"
	keyTargetGroupSize      = "target-group-size"
	keyDelayedRetryType     = "delayed-retry-type"
	keyDelayedRetryMin      = "delayed-retry-min"
	keyDelayedRetryMax      = "delayed-retry-max"
)

const (
	stream        = "stream"
	rejectPublish = "reject-publish"
)

// source is where a queue has a setting from.
type source int

const (
	fromArgument source = iota
	fromPolicy
	fromOperatorPolicy
)

// setting is one key that applies to a queue. Its value is nil if the key is not set.
type setting struct {
	key    string
	value  any
	source source
	// policy is nil for an argument.
	policy *policy
	// doubtful is set if the broker may have chosen another operator policy.
	doubtful bool
}

func (s setting) isSet() bool { return s.value != nil }

func (s setting) text() string {
	text, _ := s.value.(string)
	return text
}

func (s setting) number() float64 {
	digits, _ := s.value.(json.Number)
	number, _ := digits.Float64()
	return number
}

// String is a finding's cause, without the full stop.
func (s setting) String() string {
	switch s.source {
	case fromPolicy:
		return fmt.Sprintf("Policy %q sets %s to %s", s.policy.Name, s.key, asJSON(s.value))
	case fromOperatorPolicy:
		if s.doubtful {
			return fmt.Sprintf("Operator policy %q, which the broker may or may not have chosen, sets %s to %s", s.policy.Name, s.key, asJSON(s.value))
		}
		return fmt.Sprintf("Operator policy %q sets %s to %s", s.policy.Name, s.key, asJSON(s.value))
	}
	return fmt.Sprintf("Its argument x-%s is %s", s.key, asJSON(s.value))
}

// setting returns what q has from its arguments or its policy.
func (q *queue) setting(key string, from source) setting {
	if from == fromArgument {
		return setting{key: key, value: q.Arguments["x-"+key]}
	}
	return q.policy.setting(key, from)
}

func (p *policy) setting(key string, from source) setting {
	if p == nil {
		return setting{key: key, source: from}
	}
	return setting{key: key, value: p.Definition[key], source: from, policy: p}
}

// operatorSettings returns a key as each operator policy has it that may apply.
func (q *queue) operatorSettings(key string) (settings []setting) {
	for _, p := range q.operatorPolicies {
		s := p.setting(key, fromOperatorPolicy)
		s.doubtful = len(q.operatorPolicies) > 1
		settings = append(settings, s)
	}
	return settings
}

// limits returns every setting of these keys. The lowest wins, so each must be harmless by itself.
func (q *queue) limits(keys ...string) (limits []setting) {
	for _, key := range keys {
		limits = append(limits, q.setting(key, fromArgument), q.setting(key, fromPolicy))
		limits = append(limits, q.operatorSettings(key)...)
	}
	return slices.DeleteFunc(limits, func(s setting) bool { return !s.isSet() })
}

// mayLack reports whether q may have no setting of this key.
func (q *queue) mayLack(key string) bool {
	return slices.ContainsFunc(q.winners(key), func(s setting) bool { return !s.isSet() })
}

// effective returns the setting that wins, for a key that is no limit. If several may, it returns one that does harm.
func (q *queue) effective(key string) setting {
	winners := q.winners(key)
	harmful := slices.IndexFunc(winners, func(s setting) bool {
		if key == keyOverflow {
			return q.dropsHeadUnder(s)
		}
		return s.isSet() && s.text() != noDelayedRetry
	})
	return winners[max(harmful, 0)]
}

// winners returns the setting that wins under each operator policy that may apply.
func (q *queue) winners(key string) (winners []setting) {
	argument, fromOwn := q.setting(key, fromArgument), q.setting(key, fromPolicy)
	for _, fromOperator := range q.operatorSettings(key) {
		ranking := []setting{argument, fromOperator, fromOwn}
		if q.Type == topology.Quorum && (key == keyOverflow || key == keyDelayedRetryType) {
			ranking = []setting{fromOperator, fromOwn, argument}
		}
		winners = append(winners, ranking[max(slices.IndexFunc(ranking, setting.isSet), 0)])
	}
	return winners
}

// dropsHead reports whether q, when it is full, makes room by dropping its oldest message.
func (q *queue) dropsHead() bool { return q.dropsHeadUnder(q.effective(keyOverflow)) }

func (q *queue) dropsHeadUnder(overflow setting) bool {
	return overflow.text() != rejectPublish && (overflow.text() != "reject-publish-dlx" || q.Type != topology.Classic)
}
