package attempt

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/recoverer"
)

// DefaultMaxRetryAfter is the longest wait that an error may ask for, unless a setting says otherwise.
const DefaultMaxRetryAfter = 5 * time.Minute

// ErrFailedProbe is wrapped in the error of a message that is to make way, uncharged, for the next probe of an outage.
var ErrFailedProbe = errors.New("the message failed as a probe")

// Try makes one attempt.
type Try func(ctx context.Context) ([]*message.Message, error)

// Tracer starts a span for the attempt that s is about to make. The attempt runs under the returned context,
// and end is called once, with the event that follows it.
type Tracer func(ctx context.Context, s *State) (_ context.Context, end func(Event))

// Round is the attempts that a message gets within one delivery.
type Round struct {
	MaxAttempts int
	Waits       backoff.Exponential
	// Gaps are the waits before further rounds of MaxAttempts, for a message that cannot spend them in the broker.
	Gaps []time.Duration
	// Timeout is the deadline on each attempt, or 0.
	Timeout time.Duration
	// MaxRetryAfter is the longest wait that an error may ask for. One that asks for more ends the round.
	MaxRetryAfter time.Duration

	// Tracer is optional.
	Tracer Tracer
}

// Run calls try until it succeeds, its error is not worth retrying, or the attempts are used up.
func (r *Round) Run(s *State, try Try) (produced []*message.Message, err error) {
	for ruling := scheduler.Charge; ; {
		attempts, ran := s.Attempts, false
		ruling, ran = s.admitted(ruling == scheduler.WaitFirst, func() error {
			s.Attempts++
			s.InRound++
			s.verdictAwaited = false
			produced, err = r.attempt(s, try)
			return err
		})
		switch {
		case !ran:
			return nil, Interruption(err)
		case err == nil:
			return produced, nil
		}

		mark, acked := MarkOf(err), flow.Closed(s.Message.Acked())
		if mark.Directive == Postponed || ruling != scheduler.Charge && ruling != scheduler.Park && !acked {
			s.finishSpan(Event{Outcome: recoverer.Paused, Attempts: s.Attempts, Err: err})
			s.Attempts = attempts // Middleware inside may have added its own.
			s.InRound--
			s.beforeWait()
			if ruling == scheduler.MakeWay {
				return nil, errors.Join(ErrFailedProbe, err)
			}
			if mark.Directive == Postponed {
				if s.Postponements++; !s.backOff(mark.After, scheduler.Postponed) {
					return nil, Interruption(err)
				}
			}
			continue
		}

		if s.FirstFailedAt.IsZero() {
			s.FirstFailedAt = s.Clock.Now()
		}
		if ruling == scheduler.Park {
			s.ParkedByOperator = true
			return nil, NoRetry.On(err)
		}
		// The handler may still be at work on a message that it has kept, so that ends the round.
		if rest := s.InRound % r.MaxAttempts; s.verdictAwaited && rest > 0 {
			s.InRound += r.MaxAttempts - rest
		}
		wait, again := r.next(s.InRound, mark)
		if !again || acked {
			return nil, err
		}
		if !s.ShuttingDown() {
			s.Report(Event{Outcome: recoverer.Retried, Attempts: s.Attempts, Err: err, Wait: wait})
		}
		if !s.backOff(wait, scheduler.BetweenAttempts) {
			return nil, Interruption(err)
		}
	}
}

// Size returns how many attempts there are.
func (r *Round) Size() int { return r.MaxAttempts * (1 + len(r.Gaps)) }

// next returns the wait that follows the given failed attempt, or false if none does.
func (r *Round) next(failed int, mark Mark) (time.Duration, bool) {
	if failed >= r.Size() || mark.Directive != Unmarked && mark.Directive != RetryLater || mark.After > r.MaxRetryAfter {
		return 0, false
	}
	if position := failed % r.MaxAttempts; position > 0 {
		return max(r.Waits.After(position), mark.After), true
	}
	return max(r.Gaps[failed/r.MaxAttempts-1], mark.After), true
}

func (r *Round) attempt(s *State, try Try) ([]*message.Message, error) {
	timeout := r.Timeout
	if s.timeLeft > 0 {
		timeout = min(cmp.Or(timeout, s.timeLeft), s.timeLeft)
	}
	ctx, release := flow.WithNewTimeout(s.Context(), timeout)
	defer release()

	produced, err := try(s.StartSpan(ctx, r.Tracer))
	if timeout > 0 {
		// The router publishes them after the attempt's context has ended.
		for _, output := range produced {
			output.SetContext(context.WithoutCancel(output.Context()))
		}
	}
	return produced, err
}
