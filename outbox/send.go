package outbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/publisher"
)

// send publishes a batch in waves, each of which has at most one message of a key: if two were in flight,
// the broker could refuse the first and take the second. It stops at an outage, and returns that.
func (p *pass) send(leased context.Context, batch []*entry) (outage error) {
	// The publishes end with the lease, or a while after the relay was told to stop.
	ctx, cancel := linger(p.stopping, confirmGrace)
	defer cancel()
	defer context.AfterFunc(leased, cancel)()
	defer p.sendingSince.Store(nil)

	for _, wave := range wavesOf(batch) {
		if flow.Closed(p.stopping) || outage != nil {
			break
		}
		now := time.Now()
		p.sendingSince.Store(&now)
		p.sendWave(ctx, slices.DeleteFunc(slices.Clone(wave), func(e *entry) bool { return e.err != nil || p.passedOver[e.key] }))
		for _, e := range wave {
			if e.err != nil {
				p.passOver(e)
			}
			if isOutage(e.err) {
				outage = e.err
			}
		}
	}
	return outage
}

func wavesOf(batch []*entry) (waves [][]*entry) {
	earlier := map[string]int{}
	for _, e := range batch {
		n := earlier[e.key]
		if e.key != "" {
			earlier[e.key]++
		}
		if n == len(waves) {
			waves = append(waves, nil)
		}
		waves[n] = append(waves[n], e)
	}
	return waves
}

// sendWave makes one call for each topic, all at once. It does not wait for a publisher that outlasts ctx.
func (p *pass) sendWave(ctx context.Context, wave []*entry) {
	byTopic := map[string][]*entry{}
	for _, e := range wave {
		byTopic[e.topic] = append(byTopic[e.topic], e)
	}
	results := map[string]chan []outcome{}
	for topic, entries := range byTopic {
		messages := make([]*message.Message, len(entries))
		for i, e := range entries {
			e.tried, e.mayHaveArrived, e.err = true, true, context.Canceled
			e.msg.SetContext(ctx)
			messages[i] = e.msg
		}
		result := make(chan []outcome, 1)
		results[topic] = result
		go func() { result <- publishEach(ctx, p.publisher, topic, messages) }()
	}
	for topic, result := range results {
		select {
		case outcomes := <-result:
			for i, e := range byTopic[topic] {
				e.mayHaveArrived, e.err = outcomes[i].mayHaveArrived, outcomes[i].err
			}
		case <-ctx.Done():
		}
	}
}

type outcome struct {
	err            error
	mayHaveArrived bool
}

func publishEach(ctx context.Context, to message.Publisher, topic string, messages []*message.Message) []outcome {
	outcomes := make([]outcome, len(messages))
	err := guard.Call(func() error { return to.Publish(topic, messages...) })
	errs, known := publisher.Outcomes(err, len(messages))
	for i := range messages {
		switch {
		case known:
			outcomes[i] = outcome{errs[i], mayHaveArrived(errs[i])}
		case ctx.Err() != nil:
			outcomes[i] = outcome{ctx.Err(), true}
		default:
			// Only a call of its own tells whether this message is to blame.
			outcomes[i] = publishEach(ctx, to, topic, messages[i:i+1])[0]
			outcomes[i].mayHaveArrived = outcomes[i].mayHaveArrived || !errors.Is(err, publisher.ErrMarshal)
		}
	}
	return outcomes
}

// mayHaveArrived is false only if the error proves that no queue has the message.
// A nack does not: one queue can be full while another, bound to the same exchange, takes it.
func mayHaveArrived(err error) bool {
	if errors.Is(err, broker.ErrOutcomeUnknown) || errors.Is(err, broker.ErrNacked) {
		return true
	}
	return !broker.IsRefusal(err) && !errors.Is(err, publisher.ErrMarshal) && !errors.Is(err, broker.ErrUnreachable) && !errors.Is(err, broker.ErrBlocked)
}

// isOutage reports whether err would have failed any message. A timeout need not: one queue may be without a leader.
func isOutage(err error) bool {
	return errors.Is(err, broker.ErrUnreachable) || errors.Is(err, broker.ErrBlocked) || errors.Is(err, broker.ErrClosed) ||
		errors.Is(err, context.Canceled) || errors.Is(err, broker.ErrOutcomeUnknown) && !errors.Is(err, broker.ErrTimeout)
}
