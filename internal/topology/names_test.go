package topology_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/topology"
)

func TestWaitNameIsReadAsItWasWritten(t *testing.T) {
	for name, want := range map[string]topology.WaitName{
		"orders.wait.10s":              {Work: "orders", Delay: 10 * time.Second},
		"orders.wait.1500ms.high":      {Work: "orders", Delay: 1500 * time.Millisecond, HighPriority: true},
		"eu.orders.wait.90m.keyed":     {Work: "eu.orders", Delay: 90 * time.Minute, Keyed: true},
		"a.wait.1s.wait.2h.keyed.high": {Work: "a.wait.1s", Delay: 2 * time.Hour, Keyed: true, HighPriority: true},
	} {
		got, ok := topology.ParseWaitName(name)
		assert.True(t, ok, name)
		assert.Equal(t, want, got)
		assert.Equal(t, name, want.String())
	}
}

func TestWaitNameIsNotFoundInOtherNames(t *testing.T) {
	for _, name := range []string{"orders", ".wait.1s", "orders.wait.soon", "orders.wait.1s.suspects", "orders.wait.99999999999999h"} {
		_, ok := topology.ParseWaitName(name)
		assert.False(t, ok, name)
	}
}
