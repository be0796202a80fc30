// Package flow holds the small tools for contexts, signals and time that the packages on a message's way share.
package flow

import "time"

// Closed reports whether a signal, such as that of msg.Acked, has been given.
func Closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// Sleep pauses for d, and reports false if stop is closed first.
func Sleep(d time.Duration, stop <-chan struct{}) bool {
	select {
	case <-time.After(d):
		return true
	case <-stop:
		return false
	}
}

// Clock is the time that a message's waits run on. The test kit has one that does not wait.
type Clock interface {
	Now() time.Time
	// AfterFunc calls f on another goroutine, unless stop is called first.
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

// SystemClock is the real time.
type SystemClock struct{}

// Now is [time.Now].
func (SystemClock) Now() time.Time { return time.Now() }

// AfterFunc is [time.AfterFunc].
func (SystemClock) AfterFunc(d time.Duration, f func()) (stop func() bool) {
	return time.AfterFunc(d, f).Stop
}
