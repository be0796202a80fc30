package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

const (
	waitQueue  = "work.wait.1h"
	runTimeout = 3 * time.Minute

	// failMark is the first byte of a body that the handler fails on.
	failMark = 1
	// positionHeader counts the earlier messages with the same value of keyHeader.
	keyHeader, positionHeader = "customer", "position"
)

var errFailed = errors.New("the bank is down")

// load is the work of one run.
type load struct {
	messages, bodySize, prefetch int
	// failEvery makes the last message of each such group fail, and attempts is how many calls it must get. With 0 none fails.
	failEvery, attempts int
	// keys is how many different keys the messages have. With keys, each call takes handlerTime.
	keys        int
	handlerTime time.Duration
}

func (l load) failing() int {
	if l.failEvery == 0 {
		return 0
	}
	return l.messages / l.failEvery
}

// consumer consumes the work queue until ctx ends. It calls the run's handler, and its begin and end for each message.
type consumer func(ctx context.Context, url string, r *consumerRun) error

// consumerRun is timed from its first message until the last is handled or its copy confirmed.
type consumerRun struct {
	load
	started      atomic.Pointer[time.Time]
	ended, calls atomic.Int64
	took         time.Duration
	stop         context.CancelFunc

	mu              sync.Mutex
	finishedWithKey map[string]int
	outOfOrder      int
}

func (r *consumerRun) begin() {
	if r.started.Load() == nil {
		now := time.Now()
		r.started.CompareAndSwap(nil, &now)
	}
}

func (r *consumerRun) end() {
	if r.ended.Add(1) == int64(r.messages) {
		r.took = time.Since(*r.started.Load())
		r.stop()
	}
}

func (r *consumerRun) handleBody(body []byte) error {
	r.calls.Add(1)
	if body[0] == failMark {
		return errFailed
	}
	return nil
}

func (r *consumerRun) handle(msg *message.Message) error {
	if r.keys > 0 {
		r.workOnKey(msg.Metadata.Get(keyHeader), msg.Metadata.Get(positionHeader))
	}
	return r.handleBody(msg.Payload)
}

// workOnKey counts a message as out of order unless just as many of its key have finished as came before it.
func (r *consumerRun) workOnKey(key, position string) {
	r.mu.Lock()
	if position != strconv.Itoa(r.finishedWithKey[key]) {
		r.outOfOrder++
	}
	r.mu.Unlock()

	time.Sleep(r.handlerTime)

	r.mu.Lock()
	r.finishedWithKey[key]++
	r.mu.Unlock()
}

// consuming returns a variant's function, which fills the work queue with l and measures how consume empties it.
func consuming(l load, consume consumer) func(*broker) (sample, error) {
	return func(b *broker) (sample, error) {
		if err := b.fill(l); err != nil {
			return sample{}, err
		}
		ctx, cancel := context.WithTimeout(context.Background(), runTimeout)
		defer cancel()
		r := &consumerRun{load: l, stop: cancel, finishedWithKey: map[string]int{}}

		peak := watchHeap(ctx)
		var before, after usage
		if err := cpuProfiles.record(func() error {
			before = readUsage()
			defer func() { after = readUsage() }()
			return consume(ctx, b.url, r)
		}); err != nil {
			return sample{}, err
		}
		if err := r.check(b); err != nil {
			return sample{}, err
		}
		count := float64(l.messages)
		return sample{
			rate:           count / r.took.Seconds(),
			allocations:    (after.allocations - before.allocations) / count,
			allocatedBytes: (after.allocatedBytes - before.allocatedBytes) / count,
			goroutines:     (after.goroutines - before.goroutines) / count,
			cpuSeconds:     (after.cpu - before.cpu).Seconds() / count,
			peakHeap:       float64(<-peak),
			outOfOrder:     float64(r.outOfOrder),
		}, nil
	}
}

// check returns an error unless the run has done all of its work, and no more.
func (r *consumerRun) check(b *broker) error {
	if r.took == 0 {
		return fmt.Errorf("only %d of %d messages were finished in %s", r.ended.Load(), r.messages, runTimeout)
	}
	if want := r.messages + r.failing()*(r.attempts-1); r.calls.Load() != int64(want) {
		return fmt.Errorf("the handler was called %d times, not %d", r.calls.Load(), want)
	}
	copies, err := b.deleteQueues(errorQueue, waitQueue)
	if err == nil && copies != r.failing() {
		return fmt.Errorf("%d messages failed, and the broker has %d copies", r.failing(), copies)
	}
	return err
}

// watchHeap yields the largest live heap that it sees between now and the end of ctx.
func watchHeap(ctx context.Context) <-chan uint64 {
	runtime.GC()
	result := make(chan uint64, 1)
	go func() {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		var peak uint64
		for tick := time.Tick(20 * time.Millisecond); ; {
			metrics.Read(live)
			peak = max(peak, live[0].Value.Uint64())
			select {
			case <-tick:
			case <-ctx.Done():
				result <- peak
				return
			}
		}
	}()
	return result
}
