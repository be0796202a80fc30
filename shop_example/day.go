package main

import (
	"bytes"
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/shop_example/shop"
)

const mistypedToken = "tok_vsia"

func (d *day) play(ctx context.Context) error {
	for _, scene := range []struct {
		title string
		play  func(context.Context) error
	}{
		{"Three replicas start, and twelve customers order and pay over HTTP.", d.open},
		{"Bob orders and does not pay. His order's deadline comes due in the outbox.", d.forgetToPay},
		{"An event arrives twice, and one of the bank's answers is lost. Nothing is booked or collected twice.", d.repeat},
		{"An outage: the bank goes down. The shop still takes orders, and the ledger pauses and probes.", d.loseTheBank},
		{"A bad event: Dee pays with a mistyped token. Her later events wait, and all others go on.", d.holdAKey},
		{"A deploy: each replica is replaced while orders come in. Dee stays held.", d.deploy},
		{"The token is corrected, as by: spillway replay ID --edit", d.correctAndReplay},
		{"A pause for maintenance, as by: spillway pause QUEUE", d.pause},
	} {
		d.out.Print("\n", scene.title)
		if err := scene.play(ctx); err != nil {
			return err
		}
	}
	d.out.Print("\nThe books:")
	return d.checkBooks(ctx)
}

func (d *day) open(ctx context.Context) (err error) {
	for range 3 {
		if err := d.startReplica(ctx, "v1"); err != nil {
			return err
		}
	}
	d.parked, err = errorqueue.Open(ctx, errorqueue.Config{URL: d.config.BrokerURL, Queue: d.config.Settings.Topology.Error.Queue})
	if err != nil {
		return err
	}
	if err := d.awaitFleet(ctx, fleet.Running, 3); err != nil {
		return err
	}
	if err := d.everyoneBuys(ctx); err != nil {
		return err
	}
	return d.awaitLedger(ctx, 0)
}

func (d *day) forgetToPay(ctx context.Context) error {
	e, err := d.place(ctx, "bob", 1)
	if err != nil {
		return err
	}
	e.Kind = shop.Cancelled
	d.expected = append(d.expected, e)
	return d.awaitLedger(ctx, 0)
}

func (d *day) repeat(ctx context.Context) error {
	publisher, err := amqp.NewPublisher(amqp.NewDurableQueueConfig(d.config.BrokerURL), d.config.Logger)
	if err != nil {
		return err
	}
	defer publisher.Close()
	first := d.expected[0]
	again, err := first.Message(ctx)
	if err != nil {
		return err
	}
	if err := publisher.Publish(d.config.LedgerQueue, again); err != nil {
		return err
	}
	d.bank.losesAnswer.Store(true)
	if err := d.buy(ctx, first.Customer, goodToken); err != nil {
		return err
	}
	return d.awaitLedger(ctx, 0)
}

func (d *day) loseTheBank(ctx context.Context) error {
	d.bank.isDown.Store(true)
	if err := d.everyoneBuys(ctx); err != nil {
		return err
	}
	if err := d.awaitFleet(ctx, fleet.InOutage, 1); err != nil {
		return err
	}
	d.bank.isDown.Store(false)
	d.say("bank", "is back")
	return d.awaitLedger(ctx, 0)
}

func (d *day) holdAKey(ctx context.Context) error {
	if err := d.buy(ctx, "dee", mistypedToken); err != nil {
		return err
	}
	if err := d.everyoneBuys(ctx); err != nil {
		return err
	}
	return d.awaitHeld(ctx, 2)
}

func (d *day) deploy(ctx context.Context) error {
	for range 3 {
		if err := d.startReplica(ctx, "v2"); err != nil {
			return err
		}
		if err := d.everyoneBuys(ctx); err != nil {
			return err
		}
		if err := d.stopReplicas(1); err != nil {
			return err
		}
	}
	if err := d.awaitFleet(ctx, fleet.Running, 3); err != nil {
		return err
	}
	return d.awaitHeld(ctx, 8)
}

func (d *day) correctAndReplay(ctx context.Context) error {
	parked, err := d.readParked(ctx)
	if err != nil {
		return err
	}
	for _, msg := range parked {
		d.say("parked", "%s: %s", msg.MessageID, msg.Error)
		corrected := bytes.Replace(msg.Delivery.Body, []byte(mistypedToken), []byte(goodToken), 1)
		if _, err := d.parked.ReplayEdited(ctx, msg.ID, corrected, errorqueue.ReplayOptions{}); err != nil {
			return err
		}
	}
	return d.awaitLedger(ctx, 0)
}

func (d *day) pause(ctx context.Context) error {
	if _, err := d.operator.Pause(ctx, d.config.LedgerQueue, fleet.Options{Reason: "maintenance"}); err != nil {
		return err
	}
	if err := d.everyoneBuys(ctx); err != nil {
		return err
	}
	if err := d.awaitFleet(ctx, fleet.Paused, 3); err != nil {
		return err
	}
	if err := d.awaitLedger(ctx, 2*len(customers)); err != nil {
		return fmt.Errorf("the pause did not hold: %w", err)
	}
	if _, err := d.operator.Resume(ctx, d.config.LedgerQueue, fleet.Options{}); err != nil {
		return err
	}
	d.say("fleet", "resumed")
	return d.awaitLedger(ctx, 0)
}
