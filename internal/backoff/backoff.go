// Package backoff computes growing waits. It keeps no state, because a retry
// that comes back through the broker knows only its own number.
package backoff

import (
	"math"
	"math/rand/v2"
	"time"
)

// Exponential is a wait that starts at Initial and grows by Multiplier up to Max.
type Exponential struct {
	Initial    time.Duration
	Multiplier float64
	Max        time.Duration
	// Jitter moves each wait by up to this fraction, either way.
	Jitter float64
}

// After returns the wait that follows the given failure, counted from 1.
func (e Exponential) After(failure int) time.Duration {
	if e.Initial <= 0 {
		return 0
	}
	limit := float64(e.Max)
	wait := min(float64(e.Initial)*math.Pow(e.Multiplier, float64(failure-1)), limit)
	wait *= 1 + e.Jitter*(2*rand.Float64()-1)
	if wait >= limit {
		return e.Max
	}
	return time.Duration(math.Round(wait))
}
