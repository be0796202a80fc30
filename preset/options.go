package preset

import (
	"slices"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// Option gives [New] what a settings file cannot hold: code.
type Option func(*hooks)

type hooks struct {
	classifier        middleware.Classifier
	recoverer, poison recoverer.Recoverer
	observers         []middleware.Observer
	handlers          []handlerOptions
}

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

// WithObserver adds an observer of every retry and every outcome.
func WithObserver(observer middleware.Observer) Option {
	return func(h *hooks) {
		if observer != nil {
			h.observers = append(slices.Clip(h.observers), observer)
		}
	}
}

// ForHandler gives the router's handler of this name a policy of its own. It keeps the
// preset's other options, but for those that it replaces. Start the policy from Settings.Policy.
//
// The preset cannot see the router's handlers, so a name that none of them has goes unnoticed.
// The policy's wait queues are declared when a message first needs them.
func ForHandler(name string, policy Policy, options ...Option) Option {
	return func(h *hooks) { h.handlers = append(h.handlers, handlerOptions{name, policy, options}) }
}

func (h hooks) with(options []Option) hooks {
	h.handlers = nil
	for _, apply := range options {
		if apply != nil {
			apply(&h)
		}
	}
	return h
}

func (h hooks) observer() middleware.Observer {
	if len(h.observers) == 0 {
		return nil
	}
	return func(event middleware.Event) {
		// Deferred, so that one observer's panic does not silence the others.
		for _, observe := range slices.Backward(h.observers) {
			defer observe(event)
		}
	}
}
