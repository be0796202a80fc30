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
	policy *Policy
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
		return fmt.Sprintf("Operator policy %q sets %s to %s", s.policy.Name, s.key, asJSON(s.value))
	}
	return fmt.Sprintf("Its argument x-%s is %s", s.key, asJSON(s.value))
}

func (q *queue) setting(key string, from source) setting {
	s := setting{key: key, source: from}
	switch from {
	case fromArgument:
		s.value = q.Arguments["x-"+key]
	case fromPolicy:
		s.policy = q.policy
	case fromOperatorPolicy:
		s.policy = q.operatorPolicy
	}
	if s.policy != nil {
		s.value = s.policy.Definition[key]
	}
	return s
}

// limits returns every setting of these keys. The lowest wins, so each must be harmless by itself.
func (q *queue) limits(keys ...string) (limits []setting) {
	for _, key := range keys {
		limits = append(limits, q.setting(key, fromArgument), q.setting(key, fromPolicy), q.setting(key, fromOperatorPolicy))
	}
	return slices.DeleteFunc(limits, func(s setting) bool { return !s.isSet() })
}

// effective returns the setting that wins, for a key that is no limit.
func (q *queue) effective(key string) setting {
	ranking := []source{fromArgument, fromOperatorPolicy, fromPolicy}
	if key == keyOverflow && q.Type == topology.Quorum {
		ranking = []source{fromOperatorPolicy, fromPolicy, fromArgument}
	}
	for _, from := range ranking {
		if s := q.setting(key, from); s.isSet() {
			return s
		}
	}
	return setting{key: key}
}

// dropsHead reports whether q, when it is full, makes room by dropping its oldest message.
func (q *queue) dropsHead() bool {
	overflow := q.effective(keyOverflow).text()
	return overflow != rejectPublish && (overflow != "reject-publish-dlx" || q.Type != topology.Classic)
}
