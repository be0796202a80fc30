// Package guard runs users' code so that neither a panic nor runtime.Goexit can leave a message unsettled.
package guard

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/spillway/spillway/internal/text"
)

// Call runs work on a goroutine of its own, which is the only way to outlive a Goexit.
// It returns work's error, or a middleware.RecoveredPanicError.
func Call(work func() error) error {
	var result struct {
		done sync.WaitGroup
		err  error
	}
	result.done.Add(1)
	go func() {
		Run(work, func(err error) {
			result.err = err
			result.done.Done()
		})
	}()
	result.done.Wait()
	return result.err
}

// Catch is Call for panics only, and so needs no goroutine.
func Catch(work func() error) (err error) {
	Run(work, func(failure error) { err = failure })
	return err
}

// Run calls work on this goroutine, and then finish, however work ended.
// After a Goexit, finish is the last thing that the goroutine does.
func Run(work func() error, finish func(error)) {
	var err error
	returned := false
	defer func() {
		if !returned {
			value := recover()
			if value == nil {
				value = "runtime.Goexit was called"
			}
			err = middleware.RecoveredPanicError{V: value, Stacktrace: string(debug.Stack())}
		}
		finish(err)
	}()
	if err = work(); err != nil {
		// An error that is a nil pointer panics when it is read, and that had better happen here.
		_, _ = Describe(err)
	}
	returned = true
}

// Describe returns the text of err and, for a panic, its stack, which it takes out of the text.
func Describe(err error) (reason, stack string) {
	reason = err.Error()
	var recovered middleware.RecoveredPanicError
	if errors.As(err, &recovered) {
		return strings.Replace(reason, recovered.Error(), fmt.Sprintf("panic: %v", recovered.V), 1), recovered.Stacktrace
	}
	return reason, ""
}

// Loggable returns err with a text that is safe on one line of a log. It unwraps to err.
func Loggable(err error) error {
	if err == nil {
		return nil
	}
	return loggable{err}
}

type loggable struct{ cause error }

func (e loggable) Unwrap() error { return e.cause }

func (e loggable) Error() string {
	reason, _ := Describe(e.cause)
	return text.Line(reason, 1024)
}
