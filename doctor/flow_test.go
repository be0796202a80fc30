package doctor_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/internal/testbroker"
)

func TestAWorkQueueWithMessagesNeedsAConsumer(t *testing.T) {
	t.Parallel()
	for _, queueType := range []string{"classic", "quorum"} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.settings.Topology.QueueType, s.settings.Prefetch = queueType, 1
			s.declare("orders")
			s.send("orders", 3, "order")
			s.AwaitDepth("orders", 3)
			assert.Contains(t, s.expect("danger no-consumer orders").Findings[0].Cause, "3 messages")

			busy := make(chan struct{}, 3)
			s.serve("orders", func(*message.Message) error {
				busy <- struct{}{}
				<-t.Context().Done()
				return nil
			})
			testbroker.Receive(t, busy)
			s.expect()
		})
	}
}

// awaitStranded checks until the counts show it: a quorum queue brings them up to date every five seconds.
func (s *scene) awaitStranded() (report doctor.Report) {
	testbroker.Eventually(s.t, "messages are stranded", func() bool {
		report = s.check()
		return slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool { return f.Kind == doctor.Stranded })
	})
	return report
}

func (s *scene) declareShortWait() {
	s.declareWaitQueue("orders.wait.10ms", amqp.Table{
		"x-message-ttl": 10, "x-dead-letter-exchange": s.settings.Topology.RetryExchange, "x-dead-letter-routing-key": "orders",
	})
}

func TestMessagesThatAFullWorkQueueRefusesAreStranded(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.DeclareQueue("orders", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	s.declare("orders")
	s.declareShortWait()
	s.send("orders.wait.1h", 2, "still waiting")
	s.send("orders.wait.10ms", 5, "overdue")

	report := s.awaitStranded()

	require.Equal(t, []string{"danger stranded orders.wait.10ms"}, summarise(report))
	assert.Contains(t, report.Findings[0].Cause, "5 messages")
	assert.Contains(t, report.Findings[0].Mend, "Make room")
}

func TestStrandedMessagesAreReportedUntilTheBrokerHasSentThemOn(t *testing.T) {
	skipUnlessAll(t)
	t.Parallel()
	for sent, afterFix := range map[int]string{5: "warning", 100: "danger"} {
		t.Run(fmt.Sprint(sent), func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.settings.Topology.RetryExchange = "retry"
			s.declare("orders")
			s.declareShortWait()
			s.Bind("retry", "direct", "orders.wait.10ms", "orders.wait.10ms")
			s.unbind("retry", "orders", "orders")
			s.send("orders.wait.10ms", sent, "overdue")
			s.awaitStranded()

			s.fix(s.expect("danger missing-binding orders", "danger stranded orders.wait.10ms"))

			s.expect(afterFix + " stranded orders.wait.10ms")
		})
	}
}

func TestMessagesOnTheirWayOutOfABusyWaitQueueDoNotFailTheCheck(t *testing.T) {
	skipUnlessAll(t)
	t.Parallel()
	s := newScene(t)
	s.settings.Topology.QueueType = "quorum"
	s.serve("orders", func(*message.Message) error { return nil })
	s.declareShortWait()

	// Long enough for the counts to be renewed several times.
	busy, stop := context.WithTimeout(t.Context(), 25*time.Second)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer stop()
	sender.Go(func() {
		assert.NoError(t, s.Try(func(channel *amqp.Channel) (err error) {
			for tick := time.Tick(10 * time.Millisecond); busy.Err() == nil && err == nil; <-tick {
				err = channel.Publish("", "orders.wait.10ms", false, false, amqp.Publishing{})
			}
			return err
		}))
	})

	for tick := time.Tick(time.Second); busy.Err() == nil; <-tick {
		require.NoError(t, s.check().Err())
	}
}
