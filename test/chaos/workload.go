package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// kind says how the handler fares with a message.
type kind int

const (
	healthy kind = iota
	// flaky fails on every attempt but the last that it is allowed.
	flaky
	// malformed has a body that does not decode.
	malformed
	// failing always returns an error, and panicking always panics.
	failing
	panicking
)

// canSucceed reports whether parking such a message would be a mistake.
func (k kind) canSucceed() bool { return k == healthy || k == flaky }

// order is a message's body.
type order struct {
	Kind kind `json:"kind"`
}

// workload derives each message from its number, so that the ledger can tell what it should look like.
type workload struct{ seed uint64 }

func (w workload) kindOf(number int) kind {
	switch percentile := rand.New(rand.NewPCG(w.seed, uint64(number))).IntN(100); {
	case percentile < 88:
		return healthy
	case percentile < 92:
		return flaky
	case percentile < 96:
		return malformed
	case percentile < 99:
		return failing
	}
	return panicking
}

func (w workload) body(number int) []byte {
	k := w.kindOf(number)
	body := fmt.Appendf(nil, `{"number":%d,"kind":%d,"padding":%q}`, number, k, strings.Repeat("x", 200))
	if k == malformed {
		return append(body[:len(body)/2], 0xff)
	}
	return body
}
