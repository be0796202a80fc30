package main

import (
	"errors"
	"sync"
)

var (
	errBankDown    = errors.New("the bank is down")
	errCardExpired = errors.New("the card has expired")
	errTimeout     = errors.New("the bank did not answer")
)

// bank stands in for a payment provider.
type bank struct {
	*narrator

	mu      sync.Mutex
	down    bool
	expired string // a customer
	// unanswered is a payment that goes through, but whose first answer is lost.
	unanswered string
	payments   map[string]int
}

func newBank(narrator *narrator) *bank { return &bank{narrator: narrator, payments: map[string]int{}} }

func (b *bank) charge(key, customer string, cents int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, paid := b.payments[key]
	switch {
	case b.down:
		b.say("bank", "%s: no connection", key)
		return errBankDown
	case customer == b.expired:
		return errCardExpired
	case paid:
		b.say("bank", "%s: paid already", key)
		return nil
	}
	b.payments[key] = cents
	b.say("bank", "%s: paid %s", key, money(cents))
	if key == b.unanswered {
		return errTimeout
	}
	return nil
}

// change runs edit, which changes how the bank behaves.
func (b *bank) change(edit func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	edit()
}

func (b *bank) total() (cents int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, payment := range b.payments {
		cents += payment
	}
	return cents
}
