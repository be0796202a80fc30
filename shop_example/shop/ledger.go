package shop

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/middleware"
)

// Bank is the payment provider.
type Bank interface {
	// Collect takes a customer's money. A second call with the same idempotency key takes no more.
	Collect(ctx context.Context, idempotencyKey, token string, cents int) error
}

// The errors of a Bank that a quick retry cannot mend.
var (
	ErrBankDown     = errors.New("the bank is down")
	ErrUnknownToken = errors.New("the bank does not know the token")
)

// book runs in the inbox's transaction, so each event makes one entry, however often it is delivered.
func (s *service) book(msg *message.Message) error {
	var e Event
	if err := middleware.DecodeJSON(msg, &e); err != nil {
		return err // permanent, so it is not retried
	}
	ctx, debt := msg.Context(), e.Cents
	switch e.Kind {
	case Placed:
	case Cancelled:
		debt = -e.Cents
	case Paid:
		debt = -e.Cents
		if err := s.collect(ctx, e); err != nil {
			return err
		}
	default:
		return middleware.Permanent(fmt.Errorf("an event of the unknown kind %q", e.Kind))
	}
	_, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO ledger VALUES (?, ?, ?, ?)", e.Customer, e.Order, e.Kind, debt)
	return err
}

// collect can run twice, since no transaction covers the bank. So the order's ID is its idempotency key.
func (s *service) collect(ctx context.Context, e Event) error {
	switch err := s.Bank.Collect(ctx, e.Order, e.Token, e.Cents); {
	case errors.Is(err, ErrBankDown):
		return middleware.Unavailable(err) // pauses the handler, and costs no attempt
	case errors.Is(err, ErrUnknownToken):
		return middleware.Permanent(err) // parks the event, and holds its customer
	default:
		return err // retried, if it is an error
	}
}
