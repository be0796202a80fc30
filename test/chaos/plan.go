package main

import (
	"context"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"time"
)

// step is a fault with all that chance decides about it.
type step struct {
	fault
	// after is the share of its burst that reaches the handlers first.
	after   float64
	lasts   time.Duration
	streams []string
}

func chanceFor(scenario string, seed uint64) *rand.Rand {
	return rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(scenario)))))
}

func newStep(f fault, chance *rand.Rand) step {
	return step{
		fault:   f,
		after:   0.05 + 0.25*chance.Float64(),
		lasts:   f.shortest + time.Duration(chance.Float64()*float64(f.longest-f.shortest)),
		streams: [][]string{bothStreams[:1], bothStreams[1:], bothStreams}[chance.IntN(3)],
	}
}

// strike returns when the fault has been repaired.
func (s step) strike(ctx context.Context, b *blow) error {
	b.streams, b.began = s.streams, time.Now()
	if err := s.inject(ctx, b); err != nil {
		return err
	}
	if err := pause(ctx, s.lasts); err != nil || s.repair == nil {
		return err
	}
	return s.repair(ctx, b)
}

// plan puts faults in a random order, in which those that end the consumer come in the first half.
// So the process that is checked for leaks has lived through the second.
func plan(faults []fault, chance *rand.Rand) []step {
	var ending, others []step
	for _, f := range faults {
		s := newStep(f, chance)
		if f.endsConsumer {
			ending = append(ending, s)
		} else {
			others = append(others, s)
		}
	}
	shuffle(others, chance)
	steps := slices.Concat(ending, others)
	shuffle(steps[:len(steps)/2], chance)
	return steps
}

func shuffle(steps []step, chance *rand.Rand) {
	chance.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
}
