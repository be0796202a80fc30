package flow

import "github.com/spillway/spillway/recoverer"

// Fault is an error that knows its kind: one that Spillway found, not a handler's logic.
type Fault struct {
	Kind recoverer.Kind
	Err  error
}

func (f Fault) Error() string { return f.Err.Error() }
func (f Fault) Unwrap() error { return f.Err }
