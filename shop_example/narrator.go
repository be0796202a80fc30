package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"sync"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// narrator tells what happens, and lets the day wait for it. A service needs nothing like it.
type narrator struct {
	out *log.Logger

	mu sync.Mutex
	// unclaimed counts the events that await has not taken yet.
	unclaimed map[handlerOutcome]int
	observed  chan struct{}
}

type handlerOutcome struct {
	handler string
	outcome recoverer.Outcome
}

func newNarrator(out io.Writer) *narrator {
	return &narrator{out: log.New(out, "", 0), unclaimed: map[handlerOutcome]int{}, observed: make(chan struct{}, 1)}
}

func (n *narrator) heading(text string) { n.out.Print("\n", text) }

func (n *narrator) say(who, format string, args ...any) {
	n.out.Printf("  %-7s %s", who, fmt.Sprintf(format, args...))
}

func (n *narrator) observe(e middleware.Event) {
	switch e.Outcome {
	case recoverer.Handled:
		if e.Handler == "charge" {
			n.say(e.Handler, "%s: done in attempt %d", e.Message.UUID, e.Attempts)
		}
	case recoverer.Paused:
		n.say(e.Handler, "paused: %v", e.Err)
	case recoverer.Resumed:
		n.say(e.Handler, "resumed")
	case recoverer.Retried:
		n.say(e.Handler, "%s: attempt %d failed, next in %s: %v", e.Message.UUID, e.Attempts, e.Wait, e.Err)
	case recoverer.Republished:
		n.say(e.Handler, "%s: parked in %s: %v", e.Message.UUID, e.Destination, e.Err)
	default:
		n.say(e.Handler, "%s: %s: %v", e.Message.UUID, e.Outcome, e.Err)
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	n.unclaimed[handlerOutcome{e.Handler, e.Outcome}]++
	select {
	case n.observed <- struct{}{}:
	default:
	}
}

// await returns once the handler has had this outcome so many more times.
func (n *narrator) await(ctx context.Context, handler string, outcome recoverer.Outcome, times int) error {
	for !n.claim(handlerOutcome{handler, outcome}, times) {
		select {
		case <-n.observed:
		case <-ctx.Done():
			return fmt.Errorf("stopped waiting until %s was %s %d times: %w", handler, outcome, times, ctx.Err())
		}
	}
	return nil
}

func (n *narrator) claim(key handlerOutcome, times int) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unclaimed[key] < times {
		return false
	}
	n.unclaimed[key] -= times
	return true
}
