package settingsfile_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/settingsfile"
)

const listener = "spring.rabbitmq.listener"

func read(file string) (prefetch int, _ settingsfile.Result, _ error) {
	result, err := settingsfile.Read([]byte(file), settingsfile.Schema{Keys: []settingsfile.Key{
		settingsfile.Scalar("prefetch", &prefetch, settingsfile.Int).InSpring(),
		settingsfile.Scalar("order-by", new(string), settingsfile.Text).Everyday(),
	}})
	return prefetch, result, err
}

func TestAnApplicationsOwnListenerKeysAreReportedAndNotRefused(t *testing.T) {
	for _, key := range []string{"queue", "queues", "queue.name", "order", "order-by"} {
		prefetch, result, err := read(listener + ".simple: {prefetch: 3, " + key + ": a}")
		require.NoError(t, err, key)
		assert.Equal(t, 3, prefetch)
		assert.Equal(t, []string{listener + ".simple." + key + " in line 1"}, result.Ignored)
	}
}

func TestAnUnusedDirectSectionBesideOtherSettingsIsReportedAndNotRefused(t *testing.T) {
	for _, between := range []string{"\n", "\n---\nspring.profiles: dev\n"} {
		prefetch, result, err := read("spillway.prefetch: 3" + between + listener + ".direct.prefetch: 5")
		require.NoError(t, err, between)
		assert.Equal(t, 3, prefetch)
		assert.Len(t, result.Ignored, 1)
	}
}

func TestASimpleSectionThatTheTypeSwitchesOffIsRefusedBesideOtherSettings(t *testing.T) {
	_, _, err := read("spillway.order-by: a\n" + listener + ": {type: direct, simple.prefetch: 5}")
	require.ErrorContains(t, err, "no effect while the listener's type is direct")
}
