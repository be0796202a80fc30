package member

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/text"
)

// followOrders reads the stored orders, and then each new one.
func (m *Member) followOrders(ctx context.Context, working func()) error {
	return m.withDeclared(ctx, transport.Orders, func() error {
		m.mu.Lock()
		known := m.book.Worthwhile(time.Now())
		m.mu.Unlock()
		stored, err := orders.Read(ctx, m.bus, m.ignore)
		if err != nil {
			return err
		}
		m.learn(stored.Worthwhile(time.Now()))
		if lost := stored.Add(known...); len(lost) > 0 {
			if err := m.restore(ctx, stored, len(lost)); err != nil {
				return err
			}
		}

		return m.bus.Follow(ctx, transport.Orders, stored.Offset, working, func(d amqp.Delivery) {
			var s orders.Snapshot
			if err := transport.Decode(d, &s); err != nil {
				m.ignore(err)
				return
			}
			m.learn(s.Orders)
		})
	})
}

// restore writes back the orders of a stream that was deleted, so that a later replica obeys them too.
func (m *Member) restore(ctx context.Context, stored orders.Stored, lost int) error {
	if err := stored.Write(ctx, m.bus); err != nil {
		return fmt.Errorf("the fleet has lost orders, and they cannot be stored again: %w", err)
	}
	m.Logger.Info("The fleet had lost orders, and they are stored again", watermill.LogFields{"orders": lost})
	return nil
}

// learn obeys the orders that are news.
func (m *Member) learn(heard []orders.Order) {
	now := time.Now()
	m.mu.Lock()
	before := maps.Clone(m.book)
	added := m.book.Add(heard...)
	m.mu.Unlock()
	m.apply()
	wake(m.ordersChanged)

	for _, o := range added {
		// A replica that starts need not hear of what ended before its time.
		if before.IsChangedBy(o, now) {
			m.logOrder(o)
		}
	}
}

func (m *Member) logOrder(o orders.Order) {
	fields := watermill.LogFields{"order": text.Line(o.Action, orders.MaxName), "queue": text.Line(o.Queue, orders.MaxName), "by": text.Line(o.By, orders.MaxName)}
	if o.Reason != "" {
		fields["reason"] = text.Line(o.Reason, orders.MaxReason)
	}
	if o.Action == orders.Limit {
		fields["rate"] = o.Rate
	}
	if !o.Until.IsZero() {
		fields["until"] = o.Until.Format(time.RFC3339)
	}
	m.Logger.Info("The fleet has an order", fields)
}

// A budget is a rate limit that replicas share: an ordered one of a queue, or one of a service's handler.
func queueBudget(queue string) string { return "queue " + queue }

func (m *Member) handlerBudget(handler string) string {
	return fmt.Sprintf("handler %q of %s", handler, m.Service)
}

// restriction is what the orders mean for a queue in this replica. Its zero value is none.
type restriction struct {
	paused bool
	limit  float64
}

// apply brings the scheduler in line with the orders and the shares of this moment.
func (m *Member) apply() {
	m.applying.Lock()
	defer m.applying.Unlock()
	now := time.Now()
	wanted, handlerShares := map[string]restriction{}, map[string]float64{}
	for queue := range m.applied {
		wanted[queue] = restriction{}
	}

	m.mu.Lock()
	for _, o := range m.book.Standing(now) {
		r := wanted[o.Queue]
		switch o.Action {
		case orders.Pause:
			r.paused = true
		case orders.Limit:
			r.limit = o.Rate * m.shares.of(queueBudget(o.Queue), now)
		}
		wanted[o.Queue] = r
	}
	for _, handler := range m.meter.handlers {
		handlerShares[handler] = m.shares.of(m.handlerBudget(handler), now)
	}
	newHandlersShare := m.shares.of("", now)
	m.mu.Unlock()

	for queue, r := range wanted {
		// The limit comes first, or a resume could let calls through without it.
		if r.limit != m.applied[queue].limit {
			m.Scheduler.LimitQueue(queue, r.limit)
		}
		if r.paused != m.applied[queue].paused {
			m.Scheduler.PauseQueue(queue, r.paused)
		}
	}
	m.applied = wanted
	if m.SharesLimits {
		m.Scheduler.ShareLimits(handlerShares, newHandlersShare)
	}
}
