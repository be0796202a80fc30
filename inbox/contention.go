package inbox

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/guard"
)

const (
	// maxConflicts is how many lost conflicts a message is not charged for. A handler may return such an error every time.
	maxConflicts = 10

	// A wait for a lock is logged once it has lasted a second or two, and then about every minute.
	logAfterWaits, logEveryWaits = 2, 12

	// idleMargin is how much longer than the attempt's timeout the database lets a transaction be silent.
	idleMargin = 5 * time.Second
	// maxIdle stands in where there is no timeout. It is RabbitMQ's default consumer timeout.
	maxIdle = 30 * time.Minute
)

var (
	lockWaits     = backoff.Exponential{Initial: 250 * time.Millisecond, Multiplier: 2, Max: 5 * time.Second, Jitter: 0.2}
	conflictWaits = backoff.Exponential{Initial: 10 * time.Millisecond, Multiplier: 2, Max: time.Second, Jitter: 0.5}
)

// idleLimit returns when the database is to end a silent transaction, and so free the rows of a host that has died.
func idleLimit(timeout time.Duration) time.Duration {
	if timeout == 0 {
		return maxIdle
	}
	const longest = 24 * 24 * time.Hour // PostgreSQL counts milliseconds in 32 bits.
	return min(timeout, longest) + idleMargin
}

// awaitLock has the message tried again later, uncharged, while others use its place. e.state must be set.
func (e *entry) awaitLock(err error) error {
	waits := e.lockWaits()
	if waits%logEveryWaits == logAfterWaits {
		e.logger().Error("A message waits for a lock in the database", guard.Loggable(err), e.logFields())
	}
	return attempt.Postpone(err, lockWaits.After(waits+1))
}

func (e *entry) lockWaits() int { return e.state.Postponements - e.state.Conflicts }

// afterConflict has a transaction that lost to another run again soon, uncharged.
func (u *unit) afterConflict(err error) error {
	state := u.entries[0].state
	if state == nil || state.Conflicts >= maxConflicts {
		return err
	}
	for _, e := range u.entries {
		if e.state != nil {
			e.state.Conflicts++
		}
	}
	return attempt.Postpone(err, conflictWaits.After(state.Conflicts))
}

// hasLost reports whether a handler's error is only that another transaction was in its way.
func hasLost(err error) bool {
	return attempt.MarkOf(err).Directive == attempt.Unmarked && (isConflict(err) || isLocked(err))
}

// isAborted reports whether PostgreSQL has refused a statement because an earlier one had failed.
func isAborted(err error) bool { return hasSQLState(err, "25P02") }

// isLocked reports whether a statement gave up waiting for a lock.
func isLocked(err error) bool {
	return hasSQLState(err, "55P03") || mentions(err, "Error 1205", "Error 3572", "database is locked", "database table is locked")
}

// isConflict reports whether the database has failed a transaction so that another can go on: a deadlock, or a serialization failure.
func isConflict(err error) bool {
	return hasSQLState(err, "40001", "40P01") || mentions(err, "Error 1213", "Error 1020")
}

func hasSQLState(err error, codes ...string) bool {
	var coded interface{ SQLState() string }
	return errors.As(err, &coded) && slices.Contains(codes, coded.SQLState())
}

// mentions is for MySQL and SQLite, whose drivers give their codes only to those who import them.
func mentions(err error, phrases ...string) bool {
	if err == nil {
		return false
	}
	reason, _ := guard.Describe(err)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(reason, phrase) })
}
