package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/spillway/spillway/shop_example/shop"
)

// goodToken is the only token that the bank knows.
const goodToken = "tok_visa"

// bank stands in for a payment provider.
type bank struct {
	isDown atomic.Bool
	// losesAnswer makes the next payment go through, and yet fail.
	losesAnswer atomic.Bool
	// collected has the cents of each idempotency key.
	collected sync.Map
}

func (b *bank) Collect(_ context.Context, idempotencyKey, token string, cents int) error {
	switch {
	case b.isDown.Load():
		return shop.ErrBankDown
	case token != goodToken:
		return fmt.Errorf("%w %q", shop.ErrUnknownToken, token)
	}
	b.collected.LoadOrStore(idempotencyKey, cents)
	if b.losesAnswer.Swap(false) {
		return errors.New("the bank did not answer")
	}
	return nil
}

func (b *bank) total() (total int) {
	for _, cents := range b.collected.Range {
		total += cents.(int)
	}
	return total
}
