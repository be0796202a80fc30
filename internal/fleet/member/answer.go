package member

import (
	"context"
	"errors"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/guard"
)

// rememberedQuestions is how many IDs are kept. Each question comes twice, and a probe must be parked once.
const rememberedQuestions = 256

// answerQuestions serves the replica's inbox.
func (m *Member) answerQuestions(ctx context.Context, working func()) error {
	defer m.setListening(false)
	// The inbox needs only the exchange, which comes with any stream. No other part declares the log's stream.
	return m.withDeclared(ctx, transport.Log, func() error {
		inbox, err := m.bus.Listen(ctx, transport.Everyone, transport.To(m.Instance))
		if err != nil {
			return err
		}
		m.setListening(true)
		working()

		check := time.NewTicker(transport.CheckEvery)
		defer check.Stop()
		var answered []string
		for {
			select {
			case d, ok := <-inbox.Deliveries:
				if !ok {
					return inbox.Err()
				}
				var q orders.Question
				if d.Type == (claim{}).Type() {
					m.hearClaim(d)
				} else if err := transport.Decode(d, &q); err != nil {
					m.ignore(err)
				} else if !slices.Contains(answered, q.ID) {
					answered = append(answered[max(len(answered)-rememberedQuestions, 0):], q.ID)
					m.answer(ctx, q)
				}
			case <-check.C:
				if err := inbox.Rebind(ctx); err != nil {
					return err
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
}

func (m *Member) setListening(listening bool) {
	m.mu.Lock()
	m.shares.setListening(listening, time.Now())
	m.mu.Unlock()
	m.apply()
}

func (m *Member) hearClaim(d amqp.Delivery) {
	var c claim
	if err := transport.Decode(d, &c); err != nil {
		m.ignore(err)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.shares.hear(c, time.Now())
}

func (m *Member) answer(ctx context.Context, q orders.Question) {
	a := orders.Answer[fleet.Replica]{Instance: m.Instance}
	if q.Order != nil {
		a.Hindrance = errorText(m.hindrance(*q.Order))
		a.Obeyed = m.obey(*q.Order) && a.Hindrance == ""
	}
	a.Replica, a.Consumers = m.describe()
	confirmed := m.bus.Send(ctx, transport.To(q.ID), a)
	// In a memory alarm the confirm does not come, and orders and claims must still be heard.
	go func() {
		if err := confirmed(); err != nil && ctx.Err() == nil && !errors.Is(err, broker.ErrUnroutable) {
			m.ignoring.Do(func() { m.Logger.Error("Cannot answer the fleet's operator", guard.Loggable(err), nil) })
		}
	}()
}

// obey carries out an order that came with a question. It may have come through the stream already.
func (m *Member) obey(o orders.Order) (obeyed bool) {
	switch o.Action {
	case orders.ParkProbe:
		if obeyed = m.Scheduler.ParkProbeOf(o.Queue); obeyed {
			m.logOrder(o)
		}
		return obeyed
	case orders.Pause, orders.Resume, orders.Limit:
		m.learn([]orders.Order{o})
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.book.IsInForce(o, time.Now())
	}
	return false
}

// hindrance returns why a pause or a limit would have no effect in this replica, or nil.
func (m *Member) hindrance(o orders.Order) error {
	for _, intake := range m.Intakes.All() {
		if intake.Queue == o.Queue && intake.Unstoppable != nil && (o.Action == orders.Pause || o.Rate > 0) {
			return intake.Unstoppable
		}
	}
	return nil
}

// announce keeps the replica in the roster, with its current queues.
func (m *Member) announce(ctx context.Context, working func()) error {
	return m.withDeclared(ctx, transport.Roster, func() error {
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		a := orders.Announcement{Service: m.Service, Instance: m.Instance, Host: m.Host, Version: m.Version}
		for announcedAt := (time.Time{}); ; {
			queues, inboxError := m.queueNames(), m.inboxError()
			if !slices.Equal(queues, a.Queues) || (inboxError == "") != (a.InboxError == "") || time.Since(announcedAt) >= orders.AnnounceEvery {
				a.Queues, a.InboxError, a.At = queues, inboxError, time.Now().UTC()
				if err := m.bus.Append(ctx, transport.Roster, a); err != nil {
					return err
				}
				if announcedAt.IsZero() {
					working()
				}
				announcedAt = time.Now()
			}
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
}

// inboxError leaves out a lost connection, which mends itself.
func (m *Member) inboxError() string {
	if err := m.answering.trouble(); isRefusal(err) {
		return errorText(err)
	}
	return ""
}

func (m *Member) queueNames() (names []string) {
	for _, intake := range m.Intakes.All() {
		names = append(names, intake.Queue)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
