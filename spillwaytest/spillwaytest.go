// Package spillwaytest tests a handler under your real settings and options, with no broker and no waiting.
//
// A message goes through the code that handles it in production, as a preset.Subscriber would deliver it.
// Only the broker and the clock are stand-ins. [Kit.Run] follows one message to its end, and [Kit.Story] runs your router on several.
package spillwaytest

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// ErrUnsettled is found in the error of a run whose message would never be done with: it is requeued or its
// dependency is down for 1,000 calls more than the policy's attempts, or a handler in manual mode gives no verdict.
var ErrUnsettled = errors.New("the message is never settled")

// Kit describes the service that a handler runs in. Each run starts afresh, so runs can be made in parallel.
type Kit struct {
	// Settings and Options are those that you give to preset.New or presetv3.New.
	Settings preset.Settings
	Options  []preset.Option

	// Handler is the handler's name in the router. It is needed if Options has a preset.ForHandler.
	Handler string
	// Queue is the handler's queue and topic. It matters to Settings.Queues, preset.WithOrderBy and "{queue}". Default "work".
	Queue string

	// Middleware is what the router has after the preset's, outermost first. It runs once for each call.
	Middleware []message.HandlerMiddleware
}

// Result is what became of a message.
type Result struct {
	// Outcome is that of the last delivery. A message that is never settled has Requeued or Paused, or none.
	Outcome recoverer.Outcome
	// Err is the error that led to the outcome, or nil if the handler succeeded.
	Err error
	// Kind is set if the message went to a recoverer, and Destination names the queue in which it is parked.
	Kind        recoverer.Kind
	Destination string

	// Calls is how often the handler ran, which it does not if middleware such as the inbox skips it. Attempts is how many tries were charged to the message:
	// a call that meets an outage is not, nor are those of a delivery that ends in a requeue.
	Calls, Attempts int
	// Waits holds the time between each call and the next, whether it is spent in the process or in the broker.
	Waits []time.Duration

	// Outputs are the messages that the router published for the handler.
	Outputs []*message.Message
}

// Run delivers a copy of msg to a handler such as Router.AddHandler takes, until it is handled, parked or discarded.
// The handler's context has the values of the message's, and the run ends if that does.
//
// A handler's failure is in the Result. The error is for invalid settings, for the end of the context, and for [ErrUnsettled].
// With the last two, the Result tells how far the message had come.
func (k Kit) Run(handler message.HandlerFunc, msg *message.Message) (Result, error) {
	if handler == nil || msg == nil {
		return Result{}, errors.New("a run needs a handler and a message")
	}
	subscription, err := k.describe(cmp.Or(k.Queue, "work"))
	if err != nil {
		return Result{}, err
	}
	if k.Handler == "" && len(subscription.Pipeline.ByHandler) > 0 {
		return Result{}, errors.New("the options have a ForHandler, so Kit.Handler must say which handler this is")
	}
	k.Handler = cmp.Or(k.Handler, "handler")
	return k.run(subscription, handler, msg)
}

// RunConsumer is [Kit.Run] for a handler such as Router.AddConsumerHandler takes.
func (k Kit) RunConsumer(handler message.NoPublishHandlerFunc, msg *message.Message) (Result, error) {
	if handler == nil {
		return k.Run(nil, msg)
	}
	return k.Run(func(msg *message.Message) ([]*message.Message, error) { return nil, handler(msg) }, msg)
}

func (k Kit) run(subscription bridge.Subscription, handler message.HandlerFunc, msg *message.Message) (Result, error) {
	ctx, stop := context.WithCancelCause(msg.Context())
	defer stop(nil)

	config, queue := subscription.Pipeline, subscription.Plan.Queue
	policy, own := config.ByHandler[k.Handler]
	if !own {
		policy = config.Policy
	}
	recorder := newRecorder(policy, stop)
	config.Policy, config.ByHandler = observedBy(policy, recorder.observe), nil
	subscription.Prefetch = 1 // A batch need not wait for a second message.
	b := newBroker(ctx, config, func(string) (bridge.Subscription, error) { return subscription, nil })
	recorder.clock = b.clock

	outputs := queue + ".outputs"
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(b.middleware, recorder.limitAttempts)
	router.AddMiddleware(k.Middleware...)
	router.AddMiddleware(recorder.countCalls)
	router.AddHandler(k.Handler, queue, subscriber{broker: b}, outputs, publisher{b}, handler)
	closed := make(chan error)
	go func() { closed <- router.Run(context.Background()) }()
	<-router.Running()

	_ = publisher{b}.Publish(queue, msg.Copy()) // It cannot fail.
	err := b.runUntilSettled()
	err = errors.Join(err, router.Close(), <-closed)
	result := recorder.snapshot()
	result.Outputs = b.published[outputs]
	return result, err
}

// runUntilSettled lets time pass until the only queue is empty. It returns the cause if the broker's context ends first.
func (b *broker) runUntilSettled() error {
	for {
		changed, ok := b.awaitRest(b.ctx.Done())
		if !ok || b.ctx.Err() != nil {
			return context.Cause(b.ctx)
		}
		b.mu.Lock()
		settled := len(b.queues[0].pending()) == 0
		b.mu.Unlock()
		if settled {
			return nil
		}
		if !b.clock.step(time.Time{}) {
			select {
			case <-changed:
			case <-b.ctx.Done():
			}
		}
	}
}
