package consumer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestALongRunOfSuspectsIsLoggedEveryTenSeconds(t *testing.T) {
	var run trials
	var logged []time.Duration
	start := time.Now()
	for _, second := range []time.Duration{0, 4, 8, 12, 16, 20, 24, 60, 64} {
		if lasted, isDue := run.note(start.Add(second * time.Second)); isDue {
			logged = append(logged, lasted)
		}
	}
	assert.Equal(t, []time.Duration{12 * time.Second, 24 * time.Second}, logged)
}
