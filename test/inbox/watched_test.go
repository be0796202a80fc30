package inbox_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// watched is a service, with Spillway's publisher, whose events and log a test reads.
type watched struct {
	*brokerFixture
	config   inbox.Config
	settings preset.Settings
	// outputTopic is where the handler's outputs go. stock has it use Watermill's subscriber.
	outputTopic string
	stock       bool

	log    *watermill.CaptureLoggerAdapter
	mu     sync.Mutex
	events map[recoverer.Outcome]int
	errs   []error
}

func watching(behaviour func(*watched)) func(*fixture) {
	return onBroker(func(f *brokerFixture) {
		behaviour(&watched{
			brokerFixture: f, settings: f.settings(), outputTopic: f.Receipts,
			log: watermill.NewCaptureLogger(), events: map[recoverer.Outcome]int{},
		})
	})
}

func (w *watched) serve(h message.HandlerFunc) {
	once := w.open(w.config)
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(w.BrokerURL), w.settings, w.log, preset.WithObserver(func(event middleware.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.events[event.Outcome]++; event.Err != nil {
			w.errs = append(w.errs, event.Err)
		}
	}))
	require.NoError(w, err)
	w.Cleanup(func() { _ = rabbit.Close() })
	var subscriber message.Subscriber
	if w.stock {
		subscriber, err = amqp.NewSubscriber(rabbit.Config(), watermill.NopLogger{})
	} else {
		subscriber, err = rabbit.NewSubscriber()
	}
	require.NoError(w, err)
	publisher, err := rabbit.NewPublisher()
	require.NoError(w, err)
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(rabbit.Middleware, once.Middleware)
	router.AddHandler("charge", w.Orders, subscriber, w.outputTopic, publisher, h)
	w.runRouter(router)
}

func (w *watched) awaitHandled(n int) {
	w.Helper()
	testbroker.Eventually(w, fmt.Sprint(n, " are handled"), func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.events[recoverer.Handled] >= n
	})
}

// requireOnlyHandled waits for n messages, and requires that none was charged an attempt or paused the handler.
func (w *watched) requireOnlyHandled(n int) {
	w.Helper()
	w.awaitHandled(n)
	w.mu.Lock()
	defer w.mu.Unlock()
	require.Equal(w, map[recoverer.Outcome]int{recoverer.Handled: n}, w.events, "%v", w.errs)
}

func (w *watched) awaitLog(words string) {
	w.Helper()
	testbroker.Eventually(w, "the log says "+words, func() bool {
		return slices.ContainsFunc(w.log.Captured()[watermill.ErrorLogLevel], func(m watermill.CapturedMessage) bool { return strings.Contains(m.Msg, words) })
	})
}

// chargeOnly is charge with no output.
func chargeOnly(msg *message.Message) ([]*message.Message, error) {
	_, err := charge(msg)
	return nil, err
}
