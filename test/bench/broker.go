package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync/atomic"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

const (
	workQueue, errorQueue, waitQueue = "work", "error.queue", "work.wait.1h"

	bodySize   = 256
	runTimeout = 3 * time.Minute
)

// load is the work of one run.
type load struct {
	messages, prefetch int
	// failEvery makes the last message of each such group fail. With 0 none does.
	failEvery int
}

// consumer consumes the work queue until ctx ends, and tells the clock of each message.
type consumer func(ctx context.Context, url string, prefetch int, clock *stopwatch) error

// stopwatch times a run from its first message until the last is handled or its copy confirmed.
type stopwatch struct {
	started atomic.Pointer[time.Time]
	left    atomic.Int64
	took    time.Duration
	stop    context.CancelFunc
}

func (s *stopwatch) begin() {
	if s.started.Load() == nil {
		now := time.Now()
		s.started.CompareAndSwap(nil, &now)
	}
}

func (s *stopwatch) end() {
	if s.left.Add(-1) == 0 {
		s.took = time.Since(*s.started.Load())
		s.stop()
	}
}

type track struct {
	url        string
	connection *amqp091.Connection
	channel    *amqp091.Channel
}

func openTrack(url string) (t *track, err error) {
	t = &track{url: url}
	if t.connection, err = amqp091.Dial(url); err != nil {
		return nil, err
	}
	if t.channel, err = t.connection.Channel(); err != nil {
		return nil, err
	}
	return t, t.channel.Confirm(false)
}

func (t *track) race(r race, rounds int) (standings, error) {
	result := standings{title: r.title, lanes: make([]lane, len(r.contenders))}
	for round := range rounds {
		for turn := range r.contenders {
			i := (round + turn) % len(r.contenders)
			c, l := r.contenders[i], &result.lanes[i]
			rate, heap, err := t.run(c)
			if err != nil {
				return result, fmt.Errorf("%s: %w", c.name, err)
			}
			l.name, l.rates, l.heaps = c.name, append(l.rates, rate), append(l.heaps, heap)
		}
	}
	return result, nil
}

func (t *track) run(c contender) (rate, heap float64, err error) {
	failing, err := t.fill(c.load)
	if err != nil {
		return 0, 0, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), runTimeout)
	defer cancel()
	clock := &stopwatch{stop: cancel}
	clock.left.Store(int64(c.load.messages))

	peak := watchHeap(ctx)
	if err := c.consume(ctx, t.url, c.load.prefetch, clock); err != nil {
		return 0, 0, err
	}
	if clock.took == 0 {
		return 0, 0, errors.New("the run did not finish")
	}

	// The broker has the last word on whether the work was done.
	copies := 0
	for _, queue := range []string{errorQueue, waitQueue} {
		count, err := t.channel.QueueDelete(queue, false, false, false)
		if err != nil {
			return 0, 0, err
		}
		copies += count
	}
	if copies != failing {
		return 0, 0, fmt.Errorf("%d messages failed, and the broker has %d copies", failing, copies)
	}
	return float64(c.load.messages) / clock.took.Seconds(), <-peak, nil
}

func (t *track) fill(l load) (failing int, err error) {
	for _, queue := range []string{workQueue, errorQueue} {
		if _, err := t.channel.QueueDelete(queue, false, false, false); err != nil {
			return 0, err
		}
		if _, err := t.channel.QueueDeclare(queue, true, false, false, false, nil); err != nil {
			return 0, err
		}
	}
	var confirm *amqp091.DeferredConfirmation
	for i := 1; i <= l.messages; i++ {
		body := make([]byte, bodySize)
		if l.failEvery > 0 && i%l.failEvery == 0 {
			body[0] = failMark
			failing++
		}
		if confirm, err = t.channel.PublishWithDeferredConfirm("", workQueue, false, false, amqp091.Publishing{
			Headers:      amqp091.Table{"_watermill_message_uuid": fmt.Sprintf("%036d", i)},
			DeliveryMode: amqp091.Persistent,
			Body:         body,
		}); err != nil {
			return 0, err
		}
	}
	if confirm == nil || !confirm.Wait() {
		return 0, errors.New("the work queue could not be filled")
	}
	return failing, nil
}

// watchHeap yields the largest live heap that it sees between now and the end of ctx.
func watchHeap(ctx context.Context) <-chan float64 {
	runtime.GC()
	result := make(chan float64, 1)
	go func() {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		var live []float64
		for tick := time.Tick(20 * time.Millisecond); ; {
			metrics.Read(sample)
			live = append(live, float64(sample[0].Value.Uint64()))
			select {
			case <-tick:
			case <-ctx.Done():
				result <- slices.Max(live)
				return
			}
		}
	}()
	return result
}
