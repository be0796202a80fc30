package preset_test

import (
	"io"
	"log"
	"os"
	"runtime"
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
	want := changed(func(s *preset.Settings) {
		s.Prefetch, s.Concurrency, s.DefaultRequeueRejected = 50, 4, false
		s.Retry.InitialInterval, s.Retry.Multiplier, s.Retry.MaxInterval, s.Retry.MaxAttempts = 500*time.Millisecond, 2, 30*time.Second, 5
		s.DelayedRetry = []time.Duration{10 * time.Second, time.Minute, 10 * time.Minute}
		s.Topology.Error.Queue = "orders.errors"
	})
	captureLog(t)
	for _, path := range []string{"testdata/application.yml", "testdata/application.properties"} {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		clean := string(content)
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		require.NoError(t, err)
		latin1, err := charmap.Windows1252.NewEncoder().String("# Größe\n" + clean)
		require.NoError(t, err)

		for name, file := range map[string]string{
			"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\uFEFF" + clean, "UTF-16": utf16, "Windows-1252": latin1,
		} {
			got, err := preset.ParseSettings([]byte(file))
			require.NoError(t, err, "%s, %s", path, name)
			assert.Equal(t, want, got, "%s, %s", path, name)
		}
	}
}

// captureLog collects what goes to the default logger during a test.
func captureLog(t *testing.T) *strings.Builder {
	var logged strings.Builder
	before := log.Writer()
	log.SetOutput(&logged)
	t.Cleanup(func() { log.SetOutput(before) })
	return &logged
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
  outage: {after: 14, probe-interval: 15s, max-probe-interval: 16s}
  rate-limit: 0.5
  queues: {mail: {prefetch: 17, concurrency: 18}}
  finish-on-disconnect: true
  addresses: ["rabbit-1:5672", "[::1]:5673"]
  allow-unroutable: true
  topology:
    keep-routing-key: true
    priorities: true
    policy-priority: 19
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
			Outage: preset.Outage{After: 14, ProbeInterval: 15 * time.Second, MaxProbeInterval: 16 * time.Second}, RateLimit: 0.5,
		},
		Queues:             map[string]preset.QueueSettings{"mail": {Prefetch: 17, Concurrency: 18}},
		FinishOnDisconnect: true, Addresses: []string{"rabbit-1:5672", "[::1]:5673"}, AllowUnroutable: true,
		Prefetch: 3, Concurrency: 10, BrokerReject: true, DrainTimeout: 11 * time.Second, CrashLimit: 12, BrokerTimeout: 13 * time.Second,
		Topology: preset.Topology{
			QueueType: "quorum", RetryExchange: "Back", KeepRoutingKey: true, Priorities: true, PolicyPriority: 19,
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
		"spillway.retry.max-attempts=4",
		"! comment\n\n  spillway.retry.maxAttempts = \\\n  4 \nspillway.retry.max-attempts: 4\npath=C:\\\\",
		"spring.rabbitmq.listener: {direct.retry.max-attempts: 4, type: DIRECT}",
		"---\n---\nspillway:\n  topology:\n  delayed-retry:\n  retry: {max-attempts: 4}\n...\n",
	} {
		got, err := preset.ParseSettings([]byte(file))
		require.NoError(t, err, file)
		assert.Equal(t, changed(func(s *preset.Settings) { s.Retry.MaxAttempts = 4 }), got, file)
	}
}

func TestAFileWithoutOurKeysGivesTheDefaults(t *testing.T) {
	for _, file := range []string{"", "# nothing yet\n", "spillway:\n", "concurrency: 3\nserver: {port: 80}", "rate-limit: 5\norder-by: name", "server.port=80"} {
		got, err := preset.ParseSettings([]byte(file))
		require.NoError(t, err, file)
		assert.Equal(t, preset.DefaultSettings(), got, file)
	}
}

func TestAnEmptyValueIsUnset(t *testing.T) {
	for _, file := range []string{
		"spillway: {prefetch: 3, concurrency: , recoverer: '', retry: {enabled: ~}, addresses: , queues: {mail: , sms: {prefetch: }}}",
		"spillway.prefetch: 3\nspring.rabbitmq.listener: {type: , simple: {prefetch: , acknowledge-mode: }}",
		"spillway.prefetch=3\nspillway.concurrency=\nspillway.delayed-retry= \nspillway.retry.enabled",
	} {
		got, err := preset.ParseSettings([]byte(file))
		require.NoError(t, err, file)
		assert.Equal(t, changed(func(s *preset.Settings) { s.Prefetch = 3 }), got, file)
	}
}

func TestAQueuesNameIsKeptAsItIsWritten(t *testing.T) {
	want := changed(func(s *preset.Settings) {
		s.OrderBy = "Customer_ID"
		s.Queues = map[string]preset.QueueSettings{
			"Orders.EU-west_1": {Prefetch: 1, OrderBy: "Account"}, "orders.euwest1": {Prefetch: 2}, "mail.prefetch": {Concurrency: 3},
		}
	})
	for _, file := range []string{`
shared: &shared {orders.euwest1: {prefetch: 2}}
spillway:
  orderBy: Customer_ID
  Queues:
    <<: *shared
    Orders.EU-west_1: {prefetch: 1, orderBy: Account}
    "[mail.prefetch]": {concurrency: 3}`, `
spillway.order-by=Customer_ID
spillway.queues.Orders.EU-west_1.prefetch=1
spillway.queues[Orders.EU-west_1].order-by=Account
spillway.queues.orders.euwest1.prefetch=2
spillway.queues.mail.prefetch.concurrency=3`,
	} {
		got, err := preset.ParseSettings([]byte(file))
		require.NoError(t, err, file)
		assert.Equal(t, want, got, file)
	}
}

func TestTheListenersTypeChoosesItsSectionAndTheRestIsNamedInAWarning(t *testing.T) {
	logged := captureLog(t)
	got, err := preset.ParseSettings([]byte(`spring.rabbitmq:
  password: s3cret
  listeners: {simple: {prefetch: 1}}
  listener:
    direct: {acknowledge-mode: manual, consumers-per-queue: 4, auto-startup: true}
    simple: {acknowledge-mode: none}
    type: direct`))
	require.NoError(t, err)
	assert.Equal(t, changed(func(s *preset.Settings) { s.AcknowledgeMode, s.Concurrency = preset.AckManual, 4 }), got)
	assert.Contains(t, logged.String(), `"spring.rabbitmq.listeners in line 3, `+
		`spring.rabbitmq.listener.direct.auto-startup in line 5, spring.rabbitmq.listener.simple.acknowledge-mode in line 6"`)

	logged.Reset()
	_, err = preset.ParseSettings([]byte("spring.rabbitmq: {host: a, listener: {type: simple, simple.prefetch: 1}}"))
	require.NoError(t, err)
	assert.Empty(t, logged.String())
}

func TestAFileThatAliasesMakeEnormousIsRefusedInLittleMemory(t *testing.T) {
	long := "long: &long '" + strings.Repeat(",", 100_000) + "'\n"
	for name, file := range map[string]string{
		"as a key":          long + strings.Repeat("*long : 1\n", 20_000),
		"as a value":        long + strings.Repeat("spillway.order-by: *long\n", 20_000),
		"as a list's items": long + "spillway.delayed-retry: [" + strings.Repeat("*long,", 20_000) + "]",
		"as a section":      long + "spillway.queues:\n  *long : {" + strings.Repeat("a: 1,", 20_000) + "}",
		"merged":            "a: &a {}\nb: &b [" + strings.Repeat("*a,", 20_000) + "]\n" + strings.Repeat("<<: *b\n", 20_000),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := preset.ParseSettings([]byte(file))
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, "expand too far", name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(200<<20), name)
	}
}

func TestSettingsInCodeAreRefusedByFieldAndKey(t *testing.T) {
	config := amqp.NewDurableQueueConfig("amqp://127.0.0.1")
	_, err := preset.Definitions(config, changed(func(s *preset.Settings) {
		s.Queues = map[string]preset.QueueSettings{"": {}, "a--b": {Concurrency: -1}}
		s.Retry.Enabled, s.Outage.After = false, -1
	}), []string{"orders"})
	require.ErrorContains(t, err, "Queues (queues) must have names")
	require.ErrorContains(t, err, `Queues["a--b"].Concurrency (queues.a--b.concurrency) must be from 0 to 65535`)
	require.ErrorContains(t, err, "Outage.After (outage.after) must not be negative")

	_, err = preset.Definitions(config, changed(func(s *preset.Settings) {
		s.Queues, s.Outage = map[string]preset.QueueSettings{"orders": {}}, preset.Outage{}
	}), []string{"orders"})
	assert.NoError(t, err, "zero values are valid")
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
	const listener = "spring.rabbitmq.listener"
	const spring = listener + ".simple"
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
		"some words":                                                   "line 1: expected keys and values",
		"spillway.rate-limit: -1":                                      "line 1: spillway.rate-limit: must be a number of at least 0",
		"spillway.outage.after: -1":                                    "line 1: spillway.outage.after: must not be negative",
		"spillway.outage.probe-interval: 1m":                           "with this, outage.max-probe-interval must be at least",
		"spillway.topology.policy-priority: -1":                        "must not be negative",
		"spillway.addresses: a:1, amqp://u:s3cret@b:1":                 `line 1: spillway.addresses: must each be a host and a port, as in "rabbit-1:5672", but number 2`,
		"spillway.addresses: [rabbit]":                                 "must each be a host and a port",
		"\nspillway.queues.A--b..c.prefetch: -1":                       "line 2: spillway.queues.A--b..c.prefetch: must be from 0 to 65535",
		"spillway.queues.mail.prefech: 1":                              "and under it one of prefetch, concurrency, order-by",
		"spillway.queues.prefetch: 1":                                  "expected a queue's name",
		"spillway.queues: [mail]":                                      "expected a queue's name",
		"spillway.queue.mail.prefetch: 1":                              `did you mean "queues"?`,
		listener + ".type: drect":                                      `expected simple, direct or stream, not "drect"`,
		listener + ".typ: direct":                                      `did you mean "type"?`,
		listener + ".simpel: {prefetch: 1}":                            `did you mean "simple"?`,
		listener + ".prefetch: 1":                                      `it belongs under "` + spring,
		listener + ".retry: {enabled: false}":                          `it belongs under "` + spring,
		listener + ": {type: direct, simple.prefetch: 1}":              "no effect while the listener's type is direct",
		"spring.profiles: a\n" + listener + ".type: direct":            "profiles are not supported",
		"a=1\n# b \\\nc=2\\\n3\nspillway.prefetch=x":                   "line 5: spillway.prefetch: expected a whole number",
		"spillway.prefetch=1\nspillway.prefetch=2":                     "line 2: spillway.prefetch: spillway.prefetch in line 1",
		"a=1\n#---\nspring.profiles=b\nspillway.prefetch=1":            "line 4: spillway.prefetch: profiles are not supported",
		"spillway.delayed-retry[1]=1s":                                 "number the items in order from [0]",
		"a=1\nspillway:\n  prefetch: 1":                                "line 2: this is YAML",
		"a=1\n=s3cret":                                                 "line 2: the key is missing",
		"password=s3cret\\user":                                        "line 1: a backslash starts no valid escape",
		"password: *s3cret":                                            "unknown anchor",
		"spillway.prefetch=amqp://ada:s3cret@broker/":                  `not "amqp://…@broker/"`,
		"spillway.recoverer=amqp://ada:s3cret@broker/":                 `is "amqp://…@broker/"`,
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
	f.Add([]byte("spillway.queues[a.b].prefetch=1\n#---\nspillway.addresses[0]=a:\\\n  1"))
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard)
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

func TestAFileThatHasNoneOfOurSettingsMayUseTheirEverydayNames(t *testing.T) {
	for _, file := range []string{
		"allow-unroutable: true", "finish-on-disconnect: true", "topology.policy-priority: 3",
		"spring.rabbitmq.listener.simple: {addresses: a, after: b, priorities: c}",
		"spring.rabbitmq.listener.direct.prefetch: 1",
	} {
		settings, err := preset.ParseSettings([]byte(file))
		require.NoError(t, err, file)
		assert.Equal(t, preset.DefaultSettings(), settings, file)
	}
}
