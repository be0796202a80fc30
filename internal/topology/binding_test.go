package topology

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestATopicPatternMatchesAsTheBrokersDoes(t *testing.T) {
	for pattern, want := range map[string]bool{
		"#": true, "orders.#": true, "#.1s": true, "*.wait.*": true, "#.orders.#.wait.1s.#": true, "orders.wait.1s": true,
		"": false, "*": false, "orders.*": false, "#.wait": false, "refunds.#": false, "orders.wait.1s.*": false,
	} {
		assert.Equal(t, want, MatchesTopic(pattern, "orders.wait.1s"), pattern)
	}
}
