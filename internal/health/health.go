// Package health gathers what a preset's parts know about themselves into one answer. It never asks the broker.
package health

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ErrIdle is the answer of a check whose part has stopped on purpose. It then counts as absent.
var ErrIdle = errors.New("nothing is subscribed, and nothing publishes")

// Registry holds the checks of subscriptions, or of publishers. Its zero value is ready for use.
type Registry struct {
	mu     sync.Mutex
	checks []*func() error
	used   bool
}

// Watch adds a check, until stop is called. The check must not block.
func (r *Registry) Watch(check func() error) (stop func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checks, r.used = append(r.checks, &check), true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.checks = slices.DeleteFunc(r.checks, func(other *func() error) bool { return other == &check })
	}
}

// Used reports whether there has ever been a check.
func (r *Registry) Used() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.used
}

// Err joins the checks' errors. With no active check it is ErrIdle.
func (r *Registry) Err() error {
	r.mu.Lock()
	checks := slices.Clone(r.checks)
	r.mu.Unlock()

	var answers []error
	for _, check := range checks {
		if err := (*check)(); !errors.Is(err, ErrIdle) {
			answers = append(answers, err)
		}
	}
	if len(answers) == 0 {
		return ErrIdle
	}
	return errors.Join(answers...)
}

// Notice is a fault that shows for a while, because nothing may ever say that it is over. Its zero value is ready for use.
type Notice struct{ current atomic.Pointer[fault] }

type fault struct {
	subject string
	err     error
	until   time.Time
}

// Raise shows err for the given time, in place of any earlier one. The subject says what it is about.
func (n *Notice) Raise(subject string, err error, lasts time.Duration) {
	n.current.Store(&fault{subject, err, time.Now().Add(lasts)})
}

// Clear ends the fault if it is about this subject.
func (n *Notice) Clear(subject string) {
	if current := n.current.Load(); current != nil && current.subject == subject {
		n.current.CompareAndSwap(current, nil)
	}
}

// Err returns the fault, or nil.
func (n *Notice) Err() error {
	if current := n.current.Load(); current != nil && time.Now().Before(current.until) {
		return current.err
	}
	return nil
}
