package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// keyHeader holds a message's key. There are fewer keys than the prefetch, so messages of one key are always in flight together.
const (
	keyHeader = "customer"
	keys      = 40
)

// kind says how the handler fares with a message.
type kind int

const (
	healthy kind = iota
	// flaky fails on every attempt but the last that it is allowed.
	flaky
	// replayable fails until it has been parked and replayed.
	replayable
	// malformed has a body that does not decode.
	malformed
	// failing always returns an error, and panicking always panics.
	failing
	panicking
	// crashing ends the process, until it has been parked and replayed.
	crashing
)

// canSucceed reports whether it would be a mistake for such a message to end parked.
func (k kind) canSucceed() bool { return k == healthy || k == flaky || k == replayable }

// order is a message's body.
type order struct {
	Kind kind `json:"kind"`
}

// workload derives each message from its number, so that the ledger can tell what it should look like.
type workload struct{ seed uint64 }

func (w workload) draw(number int) uint64 { return rand.NewPCG(w.seed, uint64(number)).Uint64() }

func (w workload) kindOf(number int) kind {
	switch percentile := w.draw(number) % 100; {
	case percentile < 90:
		return healthy
	case percentile < 93:
		return flaky
	case percentile < 95:
		return replayable
	case percentile < 98:
		return malformed
	case percentile < 99:
		return failing
	}
	return panicking
}

func (w workload) keyOf(number int) int { return int(w.draw(number) / 100 % keys) }

func (w workload) body(number int) []byte {
	k := w.kindOf(number)
	body := fmt.Appendf(nil, `{"number":%d,"kind":%d,"padding":%q}`, number, k, strings.Repeat("x", 200))
	if k == malformed {
		return append(body[:len(body)/2], 0xff)
	}
	return body
}
