package preset

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
)

func (p *Preset) copyOf(raw *amqp091.Delivery, edit func(amqp091.Table)) (copied amqp091.Publishing, whole bool) {
	return wire.Copy(*raw, p.declaring.FrameSize(), edit)
}

// send returns nil once msg is in a queue. Where it can help, it declares the way there and tries once more.
func (p *Preset) send(ctx context.Context, to topology.Endpoint, msg amqp091.Publishing) error {
	started := time.Now()
	err := p.publisher.Publish(ctx, to.Target, msg)
	switch {
	case errors.Is(err, broker.ErrUnroutable), broker.HasCode(err, amqp091.NotFound):
		if to.Queue == "" || !p.settings.Topology.Declare {
			return err
		}
		if declareErr := p.declarer.Declare(p.open, to, started); declareErr != nil {
			return fmt.Errorf("%w; %w", err, declareErr)
		}
	case err == nil, broker.IsRefusal(err), errors.Is(err, broker.ErrTimeout):
		return err
	}
	return p.publisher.Publish(ctx, to.Target, msg)
}

// toTail sends a fresh copy of a delivery to the end of its queue, where the broker's count of its returns starts again.
func (p *Preset) toTail(ctx context.Context, r *route, raw *amqp091.Delivery) error {
	copied, _ := p.copyOf(raw, func(headers amqp091.Table) {
		// The copy has no x-death, which may have been the only record of why the message is parked.
		if r.parked {
			wire.ParkedFailure(raw.Headers).Write(headers)
		}
	})
	return p.send(ctx, topology.Home(r.queue, p.settings.Topology.RetryExchange), copied)
}

func (p *Preset) detain(r *route, raw *amqp091.Delivery, crashes int) error {
	copied, _ := p.copyOf(raw, func(headers amqp091.Table) {
		headers[header.Crashes] = int64(crashes)
		if !r.parked {
			headers[header.Queue] = r.queue
		}
	})
	return p.send(context.Background(), r.suspects(p.settings), copied)
}
