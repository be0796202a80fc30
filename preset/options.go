package preset

import (
	"context"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// Option gives [New] what a settings file cannot hold: code.
type Option func(*hooks)

type hooks struct {
	// nodes are the broker's, each as host:port.
	nodes []string

	classifier        middleware.Classifier
	outageClassifier  middleware.OutageClassifier
	recoverer, poison recoverer.Recoverer
	observers         []middleware.Observer
	traceAttempt      attempt.Tracer

	// These are not for one handler.
	handlers []handlerOptions
	// watchers are given the scheduler and the intakes, until the preset is closed.
	watchers         []func(*scheduler.Scheduler, *health.Intakes) (stop func())
	publishObservers []middleware.PublishObserver
	tracePublish     middleware.PublishObserver
	orderBy          map[string]func(*message.Message) string
	credentials      func(context.Context) (user, password string, err error)
}

// allQueues is the key in hooks.orderBy that no queue can have.
const allQueues = ""

type handlerOptions struct {
	name    string
	policy  Policy
	options []Option
}

// WithClassifier decides which errors are permanent, besides those that a handler marks.
// A second one replaces the first.
func WithClassifier(classifier middleware.Classifier) Option {
	return func(h *hooks) { h.classifier = classifier }
}

// WithOutageClassifier decides which errors mean that a dependency is down, besides those that a handler
// marks with [middleware.Unavailable]. It is asked before any [WithClassifier]. A second one replaces the first.
func WithOutageClassifier(classifier middleware.OutageClassifier) Option {
	return func(h *hooks) { h.outageClassifier = classifier }
}

// WithRecoverer takes the place of Policy.Recoverer, in a [ForHandler] policy too, and like it is not used with retry off.
// If r fails or panics, the message is republished to the error exchange.
func WithRecoverer(r recoverer.Recoverer) Option {
	return func(h *hooks) { h.recoverer = r }
}

// WithPoisonRecoverer is [WithRecoverer] for Policy.PoisonRecoverer.
// If r fails or panics, the message is rejected.
func WithPoisonRecoverer(r recoverer.Recoverer) Option {
	return func(h *hooks) { h.poison = r }
}

// WithObserver adds an observer of every retry, outcome and pause.
func WithObserver(observer middleware.Observer) Option {
	return func(h *hooks) {
		if observer != nil {
			h.observers = append(slices.Clip(h.observers), observer)
		}
	}
}

// WithOrderBy is Settings.OrderBy with a function, for the named queues or else for all. A message whose key is "" waits for no other.
// The function must be quick, and must not change the message. If it panics, the message is parked as undecodable.
func WithOrderBy(key func(*message.Message) string, queues ...string) Option {
	if len(queues) == 0 {
		queues = []string{allQueues}
	}
	return func(h *hooks) {
		if key == nil {
			return
		}
		if h.orderBy == nil {
			h.orderBy = map[string]func(*message.Message) string{}
		}
		for _, queue := range queues {
			h.orderBy[queue] = key
		}
	}
}

// WithCredentials has the login fetched afresh, in place of the config's, for each dial and when the broker refuses access.
// So a password can be rotated while the service runs. An OAuth 2 token, given as the password, is also renewed before it expires.
// The context ends at the broker timeout. The function must be safe for concurrent use.
func WithCredentials(fetch func(ctx context.Context) (user, password string, err error)) Option {
	return func(h *hooks) { h.credentials = fetch }
}

// ForHandler gives the router's handler of this name a policy of its own. It keeps the
// preset's other options, but for those that it replaces. Start the policy from Settings.Policy.
//
// The preset cannot see the router's handlers, so a name that none of them has goes unnoticed.
// The policy's wait queues are declared when a message first needs them.
func ForHandler(name string, policy Policy, options ...Option) Option {
	return func(h *hooks) { h.handlers = append(h.handlers, handlerOptions{name, policy, options}) }
}

func (h hooks) forHandler(options []Option) hooks {
	h.handlers, h.orderBy, h.credentials, h.publishObservers, h.tracePublish = nil, nil, nil, nil, nil
	h.watchers = nil
	return h.with(options)
}

func (h hooks) with(options []Option) hooks {
	for _, apply := range options {
		if apply != nil {
			apply(&h)
		}
	}
	return h
}

func (h hooks) observe() func(attempt.Event) {
	if len(h.observers) == 0 {
		return nil
	}
	return func(event attempt.Event) { tellAll(h.observers, middleware.Event(event)) }
}

// tellAll defers the later observers, so that one's panic does not silence the others.
func tellAll(observers []middleware.Observer, event middleware.Event) {
	if len(observers) > 1 {
		defer tellAll(observers[1:], event)
	}
	observers[0](event)
}

// observePublishes puts the tracer first, so that the other observers see its headers.
func (h hooks) observePublishes() []middleware.PublishObserver {
	if h.tracePublish == nil {
		return h.publishObservers
	}
	return append([]middleware.PublishObserver{h.tracePublish}, h.publishObservers...)
}
