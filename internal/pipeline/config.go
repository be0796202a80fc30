package pipeline

import (
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/recoverer"
)

// AckMode says who acks a message. Its values are those of preset.AckMode.
type AckMode string

// Any other mode acks when the handler has succeeded.
const (
	AckManual AckMode = "manual"
	AckNone   AckMode = "none"
)

// Policy says what happens when one handler fails. preset.Policy explains the fields.
type Policy struct {
	AckMode      AckMode
	RequeuePause time.Duration

	MaxAttempts                   int
	Waits                         backoff.Exponential
	AttemptTimeout, MaxRetryAfter time.Duration
	// Stateful makes each attempt a delivery of its own.
	Stateful     bool
	DelayedRetry []time.Duration

	// PauseAfter and Probes go to the scheduler, which explains them.
	PauseAfter int
	Probes     backoff.Exponential
	RateLimit  float64

	Recoverer, PoisonRecoverer recoverer.Recoverer
	// These are optional.
	IsPermanent, IsUnavailable func(error) bool
	Observe                    func(attempt.Event)
	Tracer                     attempt.Tracer
}

// Config describes a Pipeline.
type Config struct {
	// Policy is for every handler that ByHandler does not name.
	Policy    Policy
	ByHandler map[string]Policy
	// Concurrency bounds a handler that acks first, for which even Watermill's subscriber does not wait.
	Concurrency int
	StackTraces bool
	// ForeignQueue returns the Queue for the messages of a topic on another Pub/Sub. It is called once for each handler.
	ForeignQueue func(topic string) *Queue

	Logger watermill.LoggerAdapter
	// Clock is optional. No message is overdue on any other than the real one.
	Clock flow.Clock
}

// Pipeline serves all the handlers of a preset. It is safe for concurrent use.
type Pipeline struct {
	// Scheduler decides which message runs, for all of the preset's queues.
	Scheduler *scheduler.Scheduler

	config    Config
	inUse     chan struct{}
	markInUse func()

	mu       sync.RWMutex
	handlers map[string]*handler
}

// New returns a Pipeline.
func New(config Config) *Pipeline {
	var onOverdue func(scheduler.Overdue)
	if config.Clock == nil {
		config.Clock, onOverdue = flow.SystemClock{}, func(overdue scheduler.Overdue) { logOverdue(config.Logger, overdue) }
	}
	p := &Pipeline{
		Scheduler: scheduler.New(config.Clock, onOverdue),
		config:    config, inUse: make(chan struct{}), handlers: map[string]*handler{},
	}
	p.markInUse = sync.OnceFunc(func() { close(p.inUse) })
	return p
}

// InUse is closed once Middleware has wrapped a handler.
func (p *Pipeline) InUse() <-chan struct{} { return p.inUse }

// RequeuePause is that of a message whose handler is not known.
func (p *Pipeline) RequeuePause() time.Duration { return p.config.Policy.RequeuePause }

// Handler returns the scheduler's record of the router's handler with this name.
func (p *Pipeline) Handler(name string) *scheduler.Handler { return p.handler(name).calls }

// handler makes one at its first use, because a middleware is not told its handler's name until a message arrives.
func (p *Pipeline) handler(name string) *handler {
	p.mu.RLock()
	h := p.handlers[name]
	p.mu.RUnlock()
	if h != nil {
		return h
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.handlers[name] == nil {
		policy, own := p.config.ByHandler[name]
		if !own {
			policy = p.config.Policy
		}
		p.handlers[name] = newHandler(name, policy, p.config, p.Scheduler)
	}
	return p.handlers[name]
}
