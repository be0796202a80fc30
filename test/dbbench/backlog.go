package main

import (
	"context"
	"database/sql"
	"fmt"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/sqlstore"
	"github.com/spillway/spillway/preset"
)

const accounts = 1000

// relaying times a relay on a backlog of some times the run's messages, until the last is confirmed.
func relaying(newRelay newRelay, times int) measure {
	return func(ctx context.Context, s *servers, count int) (result, error) {
		count *= times
		r, err := newRelay(ctx, s.db)
		for stored := 0; stored < count && err == nil; stored += accounts {
			messages := newMessages(ctx, min(accounts, count-stored))
			for i, msg := range messages {
				msg.Metadata.Set("account", fmt.Sprint(i))
			}
			err = sqlstore.Transact(ctx, s.db, sql.LevelDefault, func(tx *sql.Tx) error { return r.store(ctx, tx, messages) })
		}
		if err != nil {
			return result{}, err
		}
		publisher, closePublisher, err := s.newPublisher()
		if err != nil {
			return result{}, err
		}
		defer closePublisher()

		running, stop := context.WithCancel(ctx)
		defer stop()
		counter := &countingPublisher{Publisher: publisher, left: count, done: stop}
		runtime.GC()
		started := time.Now()
		if err := r.run(running, counter); err != nil {
			return result{}, err
		}
		if depth, err := s.depth(); err != nil || depth != count {
			return result{}, fmt.Errorf("%d messages left %d in the queue (%w)", count, depth, err)
		}
		return result{rate: float64(count) / counter.finished.Sub(started).Seconds(), heap: float64(counter.peakHeap)}, nil
	}
}

// newPublisher returns the preset's publisher, on an empty queue.
func (s *servers) newPublisher() (_ message.Publisher, closePublisher func(), _ error) {
	channel, err := openEmptyQueue(s.broker)
	if err != nil {
		return nil, nil, err
	}
	defer channel.Close()
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(s.node.URL()), preset.DefaultSettings(), nil)
	if err != nil {
		return nil, nil, err
	}
	publisher, err := rabbit.NewPublisher()
	return publisher, func() { _ = rabbit.Close() }, err
}

func (s *servers) depth() (int, error) {
	channel, err := s.broker.Channel()
	if err != nil {
		return 0, err
	}
	defer channel.Close()
	state, err := channel.QueueDeclarePassive(queue, true, false, false, false, nil)
	return state.Messages, err
}

// countingPublisher is for one caller at a time.
type countingPublisher struct {
	message.Publisher
	left     int
	done     func()
	finished time.Time
	// peakHeap is the most that a garbage collection has found live.
	peakHeap uint64
}

func (p *countingPublisher) Publish(topic string, messages ...*message.Message) error {
	if err := p.Publisher.Publish(topic, messages...); err != nil || len(messages) == 0 {
		return err
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	p.peakHeap = max(p.peakHeap, live[0].Value.Uint64())
	if p.left -= len(messages); p.left == 0 {
		p.finished = time.Now()
		p.done()
	}
	return nil
}
