package preset

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/yamlkeys"
)

// key is one key of a settings file, bound to the field that it sets.
type key struct {
	name     string
	inSpring bool
	// field identifies the setting, since two keys can set the same one.
	field any
	// set returns the value as it was understood.
	set func(*yaml.Node) (string, error)
}

func keysOf(s *Settings) []key {
	r, t := &s.Retry, &s.Topology
	spring := []key{
		scalar("acknowledge-mode", &s.AcknowledgeMode, word),
		scalar("default-requeue-rejected", &s.DefaultRequeueRejected, yamlkeys.Bool),
		scalar("prefetch", &s.Prefetch, yamlkeys.Int),
		scalar("concurrency", &s.Concurrency, yamlkeys.Int),
		scalar("retry.enabled", &r.Enabled, yamlkeys.Bool),
		scalar("retry.max-attempts", &r.MaxAttempts, yamlkeys.Int),
		scalar("retry.max-retries", &r.MaxAttempts, attemptsFromRetries),
		scalar("retry.initial-interval", &r.InitialInterval, yamlkeys.Duration),
		scalar("retry.multiplier", &r.Multiplier, yamlkeys.Float),
		scalar("retry.max-interval", &r.MaxInterval, yamlkeys.Duration),
		scalar("retry.stateless", &r.Stateless, yamlkeys.Bool),
	}
	for i := range spring {
		spring[i].inSpring = true
	}
	return append(spring,
		scalar("requeue-pause", &s.RequeuePause, yamlkeys.Duration),
		scalar("retry.jitter", &r.Jitter, yamlkeys.Float),
		scalar("retry.attempt-timeout", &r.AttemptTimeout, yamlkeys.Duration),
		scalar("retry.max-retry-after", &r.MaxRetryAfter, yamlkeys.Duration),
		durations("delayed-retry", &s.DelayedRetry),
		scalar("recoverer", &s.Recoverer, word),
		scalar("poison-recoverer", &s.PoisonRecoverer, word),
		scalar("broker-reject", &s.BrokerReject, yamlkeys.Bool),
		scalar("drain-timeout", &s.DrainTimeout, yamlkeys.Duration),
		scalar("crash-limit", &s.CrashLimit, yamlkeys.Int),
		scalar("broker-timeout", &s.BrokerTimeout, yamlkeys.Duration),
		scalar("stack-traces", &s.StackTraces, yamlkeys.Bool),
		scalar("topology.declare", &t.Declare, yamlkeys.Bool),
		scalar("topology.dead-letter-arguments", &t.DeadLetterArguments, yamlkeys.Bool),
		scalar("topology.queue-type", &t.QueueType, word),
		scalar("topology.retry-exchange", &t.RetryExchange, verbatim),
		scalar("topology.error.exchange", &t.Error.Exchange, verbatim),
		scalar("topology.error.routing-key", &t.Error.RoutingKey, verbatim),
		scalar("topology.error.queue", &t.Error.Queue, verbatim),
		scalar("topology.dead-letter.exchange", &t.DeadLetter.Exchange, verbatim),
		scalar("topology.dead-letter.routing-key", &t.DeadLetter.RoutingKey, verbatim),
		scalar("topology.dead-letter.queue", &t.DeadLetter.Queue, verbatim),
	)
}

func word[T ~string](value string) (T, error) {
	value, err := verbatim(value)
	return T(strings.ToLower(value)), err
}

func verbatim(value string) (string, error) {
	if strings.ContainsRune(value, '\uFFFD') {
		return "", errors.New("text in UTF-8")
	}
	return value, nil
}

// attemptsFromRetries is for Spring Boot 4, which does not count the first call.
func attemptsFromRetries(value string) (int, error) {
	retries, err := yamlkeys.Int(value)
	if err == nil && retries < 0 {
		err = errors.New("0 or more")
	}
	return min(retries, math.MaxInt32-1) + 1, err
}

func scalar[T any](name string, field *T, parse func(string) (T, error)) key {
	return key{name: name, field: field, set: func(node *yaml.Node) (_ string, err error) {
		*field, err = parseScalar(node, parse)
		return fmt.Sprint(*field), err
	}}
}

// durations takes a list or, as Spring does, one value with commas.
func durations(name string, field *[]time.Duration) key {
	parse := func(list string) (parsed []time.Duration, _ error) {
		for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
			duration, err := yamlkeys.Duration(strings.TrimSpace(item))
			if err != nil {
				return nil, err
			}
			parsed = append(parsed, duration)
		}
		return parsed, nil
	}
	return key{name: name, field: field, set: func(node *yaml.Node) (string, error) {
		items := node.Content
		if node.Kind != yaml.SequenceNode && !yamlkeys.IsNull(node) {
			items = []*yaml.Node{node}
		}
		*field = nil
		for _, item := range items {
			parsed, err := parseScalar(yamlkeys.Resolve(item), parse)
			if *field = append(*field, parsed...); err != nil {
				return "", err
			}
			if len(*field) > maxRounds {
				return "", fmt.Errorf("it has more than %d waits", maxRounds)
			}
		}
		return fmt.Sprint(*field), nil
	}}
}

func parseScalar[T any](node *yaml.Node, parse func(string) (T, error)) (parsed T, err error) {
	value := strings.TrimSpace(node.Value)
	switch {
	case node.Kind != yaml.ScalarNode:
		return parsed, errors.New(`expected a single value (a name that starts with "{" needs quotes)`)
	case yamlkeys.IsNull(node):
		return parsed, errors.New("it has no value")
	case strings.Contains(value, "${") || strings.Contains(value, "#{") || strings.Contains(value, "$("):
		return parsed, errors.New("placeholders are not resolved: write the value itself, or expand the file first")
	}
	if parsed, err = parse(value); err != nil {
		return parsed, fmt.Errorf("expected %w, not %q", err, text.Cut(value, 60))
	}
	return parsed, nil
}
