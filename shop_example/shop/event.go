package shop

import (
	"context"
	"encoding/json"

	"github.com/ThreeDotsLabs/watermill/message"
)

// The kinds of Event.
const (
	Placed    = "placed"
	Paid      = "paid"
	Cancelled = "cancelled"
)

// Event tells the ledger what has happened to an order.
type Event struct {
	Kind     string `json:"kind"`
	Order    string `json:"order"`
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
	// Token is that of the Payment, if the Kind is Paid.
	Token string `json:"token,omitempty"`
}

// Message returns the event with its key, and with a UUID by which the inbox knows a repeat.
func (e Event) Message(ctx context.Context) (*message.Message, error) {
	body, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	msg := message.NewMessageWithContext(ctx, e.Order+"/"+e.Kind, body)
	msg.Metadata.Set(customerKey, e.Customer)
	return msg, nil
}
