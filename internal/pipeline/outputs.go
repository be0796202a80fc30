package pipeline

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/recoverer"
)

const (
	// verdictPatience ends the wait for the verdict on a message that outer middleware has copied, which never gets one.
	verdictPatience = 10 * time.Minute
	// publishPatience is how long the outputs of an acked message get to reach PublishOutputs, which not every publisher calls.
	publishPatience = time.Second
)

var errOutputsFailed = errors.New("the messages that the handler returned were not published, or middleware before the preset's failed")

// outputs is the state of a delivery between the middleware's return and the router's verdict,
// in which time the router publishes what the handler has returned.
type outputs struct {
	mu    sync.Mutex
	state *attempt.State
	// reported is set once the delivery has its outcome.
	reported bool
	// unpublished counts the outputs that the outcome of an acked message waits for, until impatient fires.
	unpublished int
	impatient   *time.Timer
}

// followOutputs puts off the delivery's outcome until the router has published them.
func (d *Delivery) followOutputs(produced []*message.Message) {
	s, o := &d.state, &d.outputs
	acked := flow.Closed(s.Message.Acked())
	for _, output := range produced {
		d.removeBookkeeping(output)
		// An ack or a timeout middleware ends the handler's context before the router publishes.
		if ctx := output.Context(); acked || ctx.Err() != nil {
			output.SetContext(context.WithoutCancel(ctx))
		}
		s.MarkOutput(output)
		if trace := d.Trace.Load(); trace != nil {
			trace.Adopt(output)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.state, o.reported = s, false
	switch {
	// No verdict and no call of PublishOutputs will say whether the outputs were published.
	case s.Handler == "", acked && d.handler.otherPublisher.Load():
		d.reportPublished()
	// An acked message gets no verdict, so its outcome waits for PublishOutputs.
	case acked:
		o.unpublished = len(produced)
		patience := publishPatience
		if d.handler.ownPublisher.Load() {
			patience = verdictPatience
		}
		o.impatient = time.AfterFunc(patience, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			if o.unpublished > 0 && !o.reported {
				d.handler.otherPublisher.Store(!d.handler.ownPublisher.Load())
				d.reportPublished()
			}
		})
	default:
		go d.reportVerdict()
	}
}

func (d *Delivery) reportPublished() {
	o := &d.outputs
	o.unpublished = 0
	d.report(o.state, attempt.Event{Outcome: recoverer.Handled, Attempts: o.state.Attempts})
}

// RemoveBookkeeping is for middleware that stores outputs for later deliveries, which cannot tell what an earlier one's headers were.
func RemoveBookkeeping(ctx context.Context, produced []*message.Message) {
	if _, d := deliveryIn(ctx); d != nil {
		for _, output := range produced {
			d.removeBookkeeping(output)
		}
	}
}

// removeBookkeeping keeps a delivery's counts and failures out of a message that a handler has built from it.
func (d *Delivery) removeBookkeeping(output *message.Message) {
	maps.DeleteFunc(output.Metadata, func(name, value string) bool {
		delivered, ok := d.Raw.Headers[name]
		return ok && isBookkeeping(name) && wire.Text(delivered) == value
	})
}

func (d *Delivery) reportVerdict() {
	select {
	case <-d.Message.Acked():
	case <-d.Message.Nacked():
	case <-time.After(verdictPatience):
		return
	}
	o := &d.outputs
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.reported {
		return
	}
	o.reported = true
	event := attempt.Event{Outcome: recoverer.Handled, Attempts: o.state.Attempts}
	switch {
	case flow.Closed(d.Message.Acked()):
	case flow.Closed(d.Stopping):
		event.Outcome, event.Err = recoverer.Interrupted, errOutputsFailed
	default:
		event.Outcome, event.Err, event.Wait = recoverer.Requeued, errOutputsFailed, d.handler.RequeuePause
		d.Queue.NoteStuck(d.id(), "keeps coming back", errOutputsFailed, event.Wait)
	}
	d.report(o.state, event)
}

// PublishOutputs calls publish, which must send those of the messages that it has not sent yet.
//
// If they are what a handler has returned under the middleware, a failure is one of that handler's input:
// publish alone is retried, as the handler would be, and then the input goes to its recoverer with the
// publish's error. A failure for want of an answer from the broker is not counted.
// The error is returned in any case, and the router's Nack then has no effect on an input that was parked.
func PublishOutputs(messages []*message.Message, publish func() error) error {
	for _, output := range messages {
		if s := attempt.InputOf(output); s != nil {
			return s.Owner.(*Delivery).publishOutputs(len(messages), publish)
		}
	}
	return publish()
}

func (d *Delivery) publishOutputs(count int, publish func() error) error {
	o := &d.outputs
	o.mu.Lock()
	defer o.mu.Unlock()
	d.handler.ownPublisher.Store(true)
	d.handler.otherPublisher.Store(false)
	err := publish()
	if err != nil {
		err = d.retryPublish(err, publish)
	}
	if o.unpublished == 0 {
		return err
	}
	if o.unpublished = max(o.unpublished-count, 0); o.unpublished == 0 && !o.reported {
		o.impatient.Stop()
		d.reportPublished()
	}
	return err
}

func (d *Delivery) retryPublish(firstErr error, publish func() error) error {
	o := &d.outputs
	// A publisher is closed at shutdown. That costs no attempt, as long as the router's Nack can bring the input back.
	if o.reported || errors.Is(firstErr, broker.ErrClosed) && !flow.Closed(d.Message.Acked()) {
		return firstErr
	}
	s := o.state.Detached()
	o.state = s
	round := *d.handler.roundFor(d.Queue)
	round.Tracer = nil
	// The first publish was part of the handler's last attempt, which the round counts anew.
	s.Attempts--
	s.InRound--

	var err error
	_, requeued := d.settle(s, func() ([]*message.Message, attempt.Event) {
		_, err = round.Run(s, func(context.Context) ([]*message.Message, error) {
			failure := firstErr
			if firstErr = nil; failure == nil {
				failure = publish()
			}
			return nil, d.outlastBrokerOutage(s, failure, publish)
		})
		if err == nil {
			return nil, attempt.Event{} // The router's verdict brings the outcome.
		}
		return nil, d.decideFailedOutputs(s, err)
	})
	if o.reported = err != nil; o.reported && requeued == nil {
		d.Message.Ack()
	}
	return err
}

// decideFailedOutputs parks an input that would go back to its queue but is acked already, and so would be lost with its outputs.
func (d *Delivery) decideFailedOutputs(s *attempt.State, err error) attempt.Event {
	if keepErr := d.keepRecord(); keepErr != nil {
		// Parked, the input could outlast its record, and be handled a second time.
		err = attempt.Requeue.On(errors.Join(err, keepErr))
	}
	event := d.handler.recovery.Decide(s, err)
	goesBack := event.Outcome == recoverer.Requeued || event.Outcome == recoverer.Interrupted
	if !goesBack || !flow.Closed(d.Message.Acked()) {
		return event
	}
	if event.RecoverErr == nil {
		parking := d.handler.recovery
		parking.Ordinary, parking.Poison = recoverer.Func(Republish), recoverer.Func(Republish)
		event = parking.Recover(s, err)
	}
	// Only a requeue that is spent in the process gives it another chance.
	if event.Outcome == recoverer.Requeued && (!d.Queue.RetriesInPlace() || d.Queue.CanWait() || s.ShuttingDown()) {
		event.Outcome, event.Wait = recoverer.Discarded, 0
	}
	return event
}

// outlastBrokerOutage publishes again for as long as the broker gives no answer, which is not the input's fault.
// It returns the error that is to count as an attempt, if any.
func (d *Delivery) outlastBrokerOutage(s *attempt.State, err error, publish func() error) error {
	// Held back, inputs that are acked already would fill the memory.
	canWait := !flow.Closed(d.Message.Acked())
	for pause := d.handler.RequeuePause; canWait; err = publish() {
		if err = d.outlastRefusal(s, err, publish); !broker.IsUnanswered(err) {
			break
		}
		d.Queue.NoteStuck(d.id(), "waits for its outputs to be published", err, pause)
		s.Report(attempt.Event{Outcome: recoverer.Retried, Attempts: s.Attempts, Err: err, Wait: pause})
		if !s.Wait(pause) {
			d.Queue.ClearStuck(d.id()) // Another process may be the one to finish it.
			return err
		}
	}
	if errors.Is(err, broker.ErrClosed) {
		return attempt.Requeue.On(err)
	}
	return err
}
