package preset_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

// What needs a broker is tested in test/acceptance.
func TestMain(m *testing.M) { testbroker.Main(m) }

func unreachable() (config amqp.Config, host string) {
	host = fmt.Sprintf("127.0.0.1:%d", testbroker.FreePort())
	return amqp.NewDurableQueueConfig("amqp://user:s3cret@" + host + "/"), host
}

func TestAnUnreachableBrokerIsNamedWithoutItsPassword(t *testing.T) {
	config, host := unreachable()
	_, err := preset.New(config, preset.DefaultSettings(), nil)
	require.ErrorContains(t, err, host)
	assert.NotContains(t, err.Error(), "s3cret")
}

func TestABadSettingIsNamedWithItsLimit(t *testing.T) {
	config, _ := unreachable()
	for want, change := range map[string]func(*preset.Settings){
		`Retry.MaxAttempts (retry.max-attempts) must be at least 1, but is "0"`: func(s *preset.Settings) { s.Retry.MaxAttempts = 0 },
		"AcknowledgeMode (acknowledge-mode) must be auto":                       func(s *preset.Settings) { *s = preset.Settings{} },
		"RequeuePause (requeue-pause) must be positive":                         func(s *preset.Settings) { s.RequeuePause = 0 },
		"Concurrency (concurrency) must be from 1":                              func(s *preset.Settings) { s.Concurrency = 0 },
		"Retry.Jitter":                     func(s *preset.Settings) { s.Retry.Jitter = 1.5 },
		"PoisonRecoverer":                  func(s *preset.Settings) { s.PoisonRecoverer = "drop" },
		"Topology.DeadLetter.Queue":        func(s *preset.Settings) { s.Topology.DeadLetter.Queue = "" },
		"RoutingKey (topology.error.routi": func(s *preset.Settings) { s.Topology.Error.Queue = "{queue}.error" },
		"must be whole milliseconds":       func(s *preset.Settings) { s.DelayedRetry = []time.Duration{10} },
		"must be empty with retry off":     func(s *preset.Settings) { s.DelayedRetry, s.Retry.Enabled = []time.Duration{0}, false },
		"at most 32 different waits": func(s *preset.Settings) {
			s.Retry.Stateless, s.Retry.MaxAttempts, s.Retry.Multiplier = false, 100, 1.01
		},
	} {
		_, err := preset.New(config, changed(change), nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestABadHandlerPolicyIsNamed(t *testing.T) {
	config, _ := unreachable()
	settings := preset.DefaultSettings()
	good := preset.ForHandler("mail", settings.Policy)
	for want, options := range map[string][]preset.Option{
		`ForHandler("mail"): AcknowledgeMode`: {preset.ForHandler("mail", preset.Policy{})},
		"given twice":                         {good, good},
		"contains another":                    {preset.ForHandler("outer", settings.Policy, good)},
	} {
		_, err := preset.New(config, settings, nil, options...)
		assert.ErrorContains(t, err, want)
	}
}

func TestDefinitionsRefuseAConfigThatNamesNoQueue(t *testing.T) {
	_, err := preset.Definitions(amqp.NewDurablePubSubConfig("amqp://rabbit", nil), preset.DefaultSettings(), []string{"orders"})
	require.ErrorContains(t, err, "Queue.GenerateName")
}

func TestDefinitionsKeepTheTypeOfAUsersExchangeThatIsAlsoTheRetryExchange(t *testing.T) {
	config := amqp.NewDurablePubSubConfig("amqp://rabbit", amqp.GenerateQueueNameConstant("orders"))
	config.Exchange.Type, config.QueueBind.GenerateRoutingKey = "topic", func(string) string { return "order.*" }
	settings := preset.DefaultSettings()
	settings.DelayedRetry, settings.Topology.RetryExchange = []time.Duration{time.Second}, "shop"

	file, err := preset.Definitions(config, settings, []string{"shop"})

	require.NoError(t, err)
	type exchange struct{ Name, Type string }
	var defined struct{ Exchanges []exchange }
	require.NoError(t, json.Unmarshal(file, &defined))
	assert.Contains(t, defined.Exchanges, exchange{"shop", "topic"})
}

func TestDefinitionsRefuseANameThatNoBrokerWouldTake(t *testing.T) {
	long := strings.Repeat("x", 256)
	queues := amqp.NewDurableQueueConfig("amqp://rabbit")
	exchanges := amqp.NewDurablePubSubConfig("amqp://rabbit", amqp.GenerateQueueNameConstant("orders"))
	delayed := preset.DefaultSettings()
	delayed.DelayedRetry = []time.Duration{time.Second}

	for name, c := range map[string]struct {
		config      amqp.Config
		topic, want string
	}{
		"no name":           {queues, "", "name is empty"},
		"a long queue":      {queues, long, "longer than 255 bytes"},
		"a long wait queue": {queues, long[:250], `.wait.1s" is longer than 255 bytes`},
		"a long exchange":   {exchanges, long, "longer than 255 bytes"},
	} {
		_, err := preset.Definitions(c.config, delayed, []string{"orders", c.topic})
		assert.ErrorContains(t, err, c.want, name)
	}
	_, err := preset.Definitions(queues, preset.DefaultSettings(), []string{long[:255]})
	assert.NoError(t, err)
}
