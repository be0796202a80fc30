package consumer

import (
	"context"
	"math"

	"golang.org/x/sync/semaphore"
)

// Gate lets either any number of ordinary handlers run, or one suspect.
type Gate struct{ places *semaphore.Weighted }

// claim is how much of a Gate is taken.
type claim int64

const (
	shared claim = 1
	alone  claim = math.MaxInt64
)

// NewGate returns a Gate for all the subscriptions of a process.
func NewGate() *Gate { return &Gate{semaphore.NewWeighted(int64(alone))} }

func (g *Gate) enter(ctx context.Context, c claim) error { return g.places.Acquire(ctx, int64(c)) }
func (g *Gate) leave(c claim)                            { g.places.Release(int64(c)) }
