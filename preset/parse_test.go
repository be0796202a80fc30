package preset_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/spillway/spillway/preset"
)

func changed(change func(*preset.Settings)) preset.Settings {
	settings := preset.DefaultSettings()
	change(&settings)
	return settings
}

func TestAWholeApplicationFileLoadsHoweverItWasSaved(t *testing.T) {
	content, err := os.ReadFile("testdata/application.yml")
	require.NoError(t, err)
	clean := string(content)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	latin1, err := charmap.Windows1252.NewEncoder().String("# Größe\n" + clean)
	require.NoError(t, err)

	want := changed(func(s *preset.Settings) {
		s.Prefetch, s.Concurrency, s.DefaultRequeueRejected = 50, 4, false
		s.Retry.InitialInterval, s.Retry.Multiplier, s.Retry.MaxInterval, s.Retry.MaxAttempts = 500*time.Millisecond, 2, 30*time.Second, 5
		s.DelayedRetry = []time.Duration{10 * time.Second, time.Minute, 10 * time.Minute}
		s.Topology.Error.Queue = "orders.errors"
	})
	for name, file := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\uFEFF" + clean, "UTF-16": utf16, "Windows-1252": latin1,
	} {
		got, err := preset.ParseSettings([]byte(file))
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestEveryKeySetsItsField(t *testing.T) {
	got, err := preset.ParseSettings([]byte(`
spillway:
  acknowledge-mode: manual
  default-requeue-rejected: no
  requeue-pause: 2s
  prefetch: 3
  retry: {enabled: true, max-attempts: 4, initial-interval: 5s, multiplier: 1.5, max-interval: 7s, jitter: 0.25,
          stateless: off, attempt-timeout: 8s, max-retry-after: 9s}
  delayed-retry: 0s, 1m
  recoverer: Reject
  poison-recoverer: republish
  concurrency: 10
  broker-reject: true
  drain-timeout: 11s
  crash-limit: 12
  broker-timeout: 13s
  stack-traces: false
  topology:
    declare: false
    dead-letter-arguments: false
    queue-type: QUORUM
    retry-exchange: Back
    error: {exchange: a, routing-key: "{queue}", queue: "{queue}.c"}
    dead-letter: {exchange: d, routing-key: e, queue: f}
`))
	require.NoError(t, err)
	assert.Equal(t, preset.Settings{
		Policy: preset.Policy{
			AcknowledgeMode: preset.AckManual,
			RequeuePause:    2 * time.Second,
			Retry: preset.Retry{
				Enabled: true, MaxAttempts: 4, InitialInterval: 5 * time.Second, Multiplier: 1.5, MaxInterval: 7 * time.Second,
				Jitter: 0.25, AttemptTimeout: 8 * time.Second, MaxRetryAfter: 9 * time.Second,
			},
			DelayedRetry: []time.Duration{0, time.Minute}, Recoverer: preset.Reject, PoisonRecoverer: preset.Republish,
		},
		Prefetch: 3, Concurrency: 10, BrokerReject: true, DrainTimeout: 11 * time.Second, CrashLimit: 12, BrokerTimeout: 13 * time.Second,
		Topology: preset.Topology{
			QueueType: "quorum", RetryExchange: "Back",
			Error:      preset.Destination{Exchange: "a", RoutingKey: "{queue}", Queue: "{queue}.c"},
			DeadLetter: preset.Destination{Exchange: "d", RoutingKey: "e", Queue: "f"},
		},
	}, got)
}

func TestSpellingsOfOneSetting(t *testing.T) {
	for _, file := range []string{
		"spillway.retry.max-attempts: 4",
		"spillway: {retry.maxAttempts: '4'}",
		"SPILLWAY: {RETRY: {MAX_ATTEMPTS: 4}}",
		"spring.rabbitmq: {listener.simple: {retry: {max-retries: 3}}}",
		"spillway.retry.max-attempts: 4\nspring.rabbitmq.listener.simple.retry.max-retries: 3",
		"base: &base {max-attempts: 4}\nspillway: {retry: *base}",
		"base: &base {max-attempts: 9, enabled: true}\nspillway: {retry: {<<: *base, max-attempts: 4}}",
		"---\n---\nspillway:\n  topology:\n  delayed-retry:\n  retry: {max-attempts: 4}\n...\n",
	} {
		got, err := preset.ParseSettings([]byte(file))
		require.NoError(t, err, file)
		assert.Equal(t, changed(func(s *preset.Settings) { s.Retry.MaxAttempts = 4 }), got, file)
	}
}

func TestAFileWithoutOurKeysGivesTheDefaults(t *testing.T) {
	for _, file := range []string{"", "# nothing yet\n", "spillway:\n", "concurrency: 3\nserver: {port: 80}"} {
		got, err := preset.ParseSettings([]byte(file))
		require.NoError(t, err, file)
		assert.Equal(t, preset.DefaultSettings(), got, file)
	}
}

func TestDurations(t *testing.T) {
	for written, want := range map[string]time.Duration{
		"1500": 1500 * time.Millisecond, `"250"`: 250 * time.Millisecond, "7ns": 7, "7US": 7 * time.Microsecond, "2S": 2 * time.Second,
		"3M": 3 * time.Minute, "2d": 48 * time.Hour, "1m30s": 90 * time.Second, "1.5s": 1500 * time.Millisecond,
		"PT1.5S": 1500 * time.Millisecond, "pt2m": 2 * time.Minute, "P1DT2H": 26 * time.Hour, "P1D": 24 * time.Hour,
	} {
		got, err := preset.ParseSettings([]byte("spillway.drain-timeout: " + written))
		require.NoError(t, err, written)
		assert.Equal(t, want, got.DrainTimeout, written)
	}
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	const spring = "spring.rabbitmq.listener.simple"
	for file, want := range map[string]string{
		"spillway:\n  retry:\n    max-atempts: 3":                      `line 3: spillway.retry.max-atempts: unknown key; did you mean "retry.max-attempts"?`,
		"spillway:\n  max-attempts: 3":                                 `line 2: spillway.max-attempts: unknown key; did you mean "retry.max-attempts"?`,
		"spillway:\n  rerty: {enabled: true}":                          `line 2: spillway.rerty: unknown key; did you mean "retry"?`,
		"spillway:\n  colour: red":                                     "line 2: spillway.colour: unknown key",
		"spilway:\n  prefetch: 3":                                      `line 1: spilway: unknown section; did you mean "spillway"?`,
		"spillway:\nacknowledge-mode: none":                            `line 2: acknowledge-mode: it belongs under "spillway"`,
		"spillway:\n  prefetch:3":                                      "line 1: spillway: expected keys under it",
		"spillway.retry: true":                                         "line 1: spillway.retry: expected keys under it",
		spring + ".prefech: 3":                                         `prefech: unknown key; did you mean "prefetch"?`,
		spring + ".delayed-retry: [1s]":                                `put it under "spillway"`,
		"\nspillway.prefetch: many":                                    `line 2: spillway.prefetch: expected a whole number`,
		"spillway.prefetch:":                                           "line 1: spillway.prefetch: it has no value",
		"spillway.prefetch: [1]":                                       "line 1: spillway.prefetch: expected a single value",
		"spillway.prefetch: -1":                                        "line 1: spillway.prefetch: must be from 0 to 65535",
		"spillway.retry.multiplier: 1,5":                               `expected a number such as 1.5, not "1,5"`,
		"spillway.retry.multiplier: NaN":                               "line 1: spillway.retry.multiplier: must be",
		"spillway.retry.max-retries: -1":                               "line 1: spillway.retry.max-retries: expected 0 or more",
		"spillway.acknowledge-mode: automatic":                         "line 1: spillway.acknowledge-mode: must be auto, manual or none",
		"spillway.requeue-pause: 1.5":                                  "expected a duration",
		"spillway.requeue-pause: PT":                                   "expected a duration",
		"spillway.requeue-pause: 999999999d":                           "expected a duration",
		"spillway.delayed-retry: [1s, soon]":                           `not "soon"`,
		"spillway.retry.initial-interval: 1m":                          "line 1: spillway.retry.initial-interval: with this, retry.max-interval must be at least",
		"spillway.prefetch: 1\n" + spring + ".prefetch: 2":             "line 2: " + spring + ".prefetch: spillway.prefetch in line 1 gives this setting another value",
		"spillway:\n  prefetch: 1\n  prefetch: 2":                      "line 3: spillway.prefetch: spillway.prefetch in line 2",
		"spillway.retry: {max-attempts: 3, max-retries: 3}":            "max-retries: spillway.retry.max-attempts in line 1",
		"spillway.prefetch: ${PREFETCH:s3cret}":                        "line 1: spillway.prefetch: placeholders are not resolved",
		"spillway.topology.error.queue: @queue@":                       "placeholders are not resolved",
		"spillway.prefetch: 1\nspring.config.activate.on-profile: dev": "line 1: spillway.prefetch: profiles are not supported, and this depends on the one in line 2",
		"---\n---\nspring: {profiles: dev}\nspillway.prefetch: 1":      "line 4: spillway.prefetch: profiles are not supported",
		"spillway:\n\tprefetch: 1":                                     "line 2: found a tab",
		"spillway.prefetch=1":                                          "line 1: expected YAML keys and values",
		"password: *s3cret":                                            "unknown anchor",
		"spillway: &loop {<<: *loop}":                                  "aliases refer to themselves",
		"#" + strings.Repeat("x", 1<<20):                               "the limit is 1 MiB",
	} {
		_, err := preset.ParseSettings([]byte(file))
		require.ErrorContains(t, err, want, "%.80s", file)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func FuzzParseSettings(f *testing.F) {
	content, err := os.ReadFile("testdata/application.yml")
	require.NoError(f, err)
	f.Add(content)
	f.Add([]byte("a: &a {retry: {max-retries: 2, stateless: false}}\nspillway: {<<: [*a], delayed-retry: [PT1S, 2d]}"))
	f.Fuzz(func(t *testing.T, file []byte) {
		settings, err := preset.ParseSettings(file)
		if err != nil {
			assert.NotContains(t, err.Error(), "\x1b")
			return
		}
		_, err = preset.Definitions(amqp.NewDurableQueueConfig("amqp://127.0.0.1"), settings, []string{"orders"})
		assert.NoError(t, err, "settings that parse are valid")
	})
}
