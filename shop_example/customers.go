package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/spillway/spillway/shop_example/shop"
)

var customers = []string{"ada", "bob", "cy", "dee", "eve", "fay", "gus", "hal", "ivy", "jo", "kim", "lee"}

const hour = 3600

// everyoneBuys has each customer place an order and pay for it.
func (d *day) everyoneBuys(ctx context.Context) error {
	for _, customer := range customers {
		if err := d.buy(ctx, customer, goodToken); err != nil {
			return err
		}
	}
	return nil
}

func (d *day) buy(ctx context.Context, customer, token string) error {
	e, err := d.place(ctx, customer, hour)
	if err != nil {
		return err
	}
	e.Kind, e.Token = shop.Paid, token
	return d.post(ctx, "/orders/"+e.Order+"/payment", shop.Payment{Token: token}, e)
}

func (d *day) place(ctx context.Context, customer string, secondsToPay int) (shop.Event, error) {
	number := len(d.expected)/2 + 1 // An order makes two events.
	o := shop.Order{ID: fmt.Sprint(customer, "-", number), Customer: customer, Cents: 500 + 25*number, SecondsToPay: secondsToPay}
	e := shop.Event{Kind: shop.Placed, Order: o.ID, Customer: customer, Cents: o.Cents}
	return e, d.post(ctx, "/orders", o, e)
}

// post goes to the replicas in turn, as a load balancer would, and notes the event that should follow.
func (d *day) post(ctx context.Context, path string, body any, follows shop.Event) error {
	status, err := d.replicas[len(d.expected)%len(d.replicas)].request(ctx, http.MethodPost, path, body)
	if err != nil {
		return err
	} else if status != http.StatusAccepted {
		return fmt.Errorf("POST %s: %s", path, http.StatusText(status))
	}
	d.expected = append(d.expected, follows)
	return nil
}
