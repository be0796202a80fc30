package member

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
)

const (
	// hurriedWait is the time between tries while a consumer waits for the part.
	hurriedWait = 200 * time.Millisecond
	// refusedWait is the longest time between tries that the broker refuses, each of which is an error in its log.
	refusedWait = 30 * time.Second
)

// part is one of a member's lasting jobs, which is started again whenever it fails.
type part struct {
	logger    watermill.LoggerAdapter
	complaint string
	waits     backoff.Exponential
	patience  time.Duration
	hurry     chan struct{}

	mu  sync.Mutex
	err error
	// unsettled is nil while the part works, is refused, or has been waited for in vain. It is closed when it becomes nil.
	unsettled chan struct{}
	// giveUp runs from the first wait for unsettled, so that many consumers together wait only once.
	giveUp *time.Timer
}

func newPart(config Config, complaint string) *part {
	return &part{
		logger: config.Logger, complaint: complaint, waits: config.Reconnect, patience: config.Dial.Timeout,
		hurry: make(chan struct{}, 1), unsettled: make(chan struct{}),
	}
}

// keepRunning runs the job until ctx ends. The job calls working once it does, and returns why it has stopped.
func (p *part) keepRunning(ctx context.Context, job func(ctx context.Context, working func()) error) {
	defer p.settle()
	for failures := 1; ; failures++ {
		var workedAt time.Time
		try, cancel := context.WithCancel(ctx)
		err := job(try, func() {
			workedAt = time.Now()
			p.noteWorking()
		})
		if cancel(); ctx.Err() != nil {
			return
		}
		if !workedAt.IsZero() && time.Since(workedAt) > time.Second {
			failures = 1
		}
		isAwaited := p.noteFailure(err, !workedAt.IsZero())
		waits := p.waits
		if isRefusal(err) {
			waits.Multiplier, waits.Max = max(waits.Multiplier, 2), max(waits.Max, refusedWait)
		}
		wait := waits.After(failures)
		if isAwaited {
			flow.Sleep(min(wait, hurriedWait), ctx.Done())
			continue
		}
		select {
		case <-time.After(wait):
		case <-p.hurry:
		case <-ctx.Done():
			return
		}
	}
}

func (p *part) noteWorking() {
	p.mu.Lock()
	hadFailed := p.err != nil
	p.err = nil
	p.mu.Unlock()
	if p.settle(); hadFailed {
		p.logger.Info("The fleet can be reached again", watermill.LogFields{"after": p.complaint})
	}
}

// noteFailure reports whether a consumer waits for the next try.
func (p *part) noteFailure(err error, hadWorked bool) (isAwaited bool) {
	isRefused := isRefusal(err)
	p.mu.Lock()
	// The text can name a new inbox each time, so a failure that goes on is logged again only when it turns into a refusal.
	isNews := p.err == nil || isRefused && p.unsettled != nil
	if p.err = err; hadWorked {
		p.unsettled = make(chan struct{})
	}
	isAwaited = p.giveUp != nil && !isRefused
	p.mu.Unlock()

	if isNews {
		p.logger.Error(p.complaint, guard.Loggable(err), nil)
	}
	if isRefused {
		p.settle()
	}
	return isAwaited
}

// isRefusal is narrower than broker.IsRefusal. A stream that is starting gives 404 or 406, and a refused login stops consumers too.
func isRefusal(err error) bool {
	return broker.HasCode(err, amqp.AccessRefused) && !errors.Is(err, broker.ErrUnreachable) || errors.Is(err, broker.ErrRefused)
}

func (p *part) settle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unsettled != nil {
		close(p.unsettled)
	}
	if p.giveUp != nil {
		p.giveUp.Stop()
	}
	p.unsettled, p.giveUp = nil, nil
}

// settled returns a channel that is closed when there is no more reason to wait for the part.
func (p *part) settled() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unsettled == nil {
		done := make(chan struct{})
		close(done)
		return done
	}
	if p.giveUp == nil {
		p.giveUp = time.AfterFunc(p.patience, func() {
			p.logger.Error(p.complaint, errors.New("consuming starts after a wait of "+p.patience.String()), nil)
			p.settle()
		})
		wake(p.hurry)
	}
	return p.unsettled
}

func (p *part) trouble() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

func wake(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
