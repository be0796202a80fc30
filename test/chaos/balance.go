package main

import (
	"errors"
	"fmt"
)

// balance is what a ledger says of the confirmed messages.
type balance struct {
	confirmed, handled, parked int
	// duplicates counts the times that a message was handled or parked once more, which at-least-once delivery allows.
	duplicates int
	mostCalls  int

	// These hold the numbers of the messages for which the promise was broken.
	lost, wronglyParked, parkedEarly, damaged, spinning []int
}

// check returns an error for each way in which the promise was broken.
func (b balance) check() error {
	return errors.Join(
		breach("neither handled nor parked", b.lost),
		breach("parked although healthy or flaky", b.wronglyParked),
		breach("parked with attempts to go", b.parkedEarly),
		breach("parked with another body", b.damaged),
		breach("handled more often than the faults explain", b.spinning),
	)
}

func breach(what string, numbers []int) error {
	const examples = 5
	if len(numbers) == 0 {
		return nil
	}
	return fmt.Errorf("%d message(s) %s, such as %v", len(numbers), what, numbers[:min(len(numbers), examples)])
}
