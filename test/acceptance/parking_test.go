package acceptance

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

//ci:every-broker
func TestAParkedMessageIsOneCopyAsDelivered(t *testing.T) {
	onEachQueueType(t, everyDriver, func(t *testing.T, f *fixture) {
		bystander := f.Name("bystander")
		f.DeclareQueue(bystander, nil)
		f.Bind(f.settings.Topology.Error.Exchange, "direct", bystander, bystander)
		s := f.start(func(msg *message.Message) error {
			assert.Equal(t, "rich", string(msg.Payload))
			assert.Empty(t, msg.Metadata.Get("scribble"))
			clear(msg.Payload)
			msg.Metadata.Set("scribble", "x")
			return errDown
		})
		uri, err := amqp091.ParseURI(f.URL)
		require.NoError(t, err)
		sent := amqp091.Publishing{
			Headers: order("rich", typedHeaders(), table{"CC": []any{bystander}}).Headers, Body: []byte("rich"),
			ContentType: "text/plain", ContentEncoding: "identity", Priority: 4, CorrelationId: "c", ReplyTo: "r", MessageId: "m",
			Timestamp: time.Unix(1_700_000_000, 0), Type: "t", AppId: "a", Expiration: "600000", UserId: uri.Username,
		}
		f.send(sent)
		f.await(recoverer.Republished, 1)
		f.finish(s)
		f.assertDepths(0, 1, 0)
		assert.Equal(t, 1, f.Depth(bystander), "CC routes the original, and not the copy")

		parked := f.Take(f.errorQueue, 1)[0]
		headers := parked.Headers
		parked.Acknowledger, parked.Headers = nil, nil
		assert.Equal(t, amqp091.Delivery{
			Body: sent.Body, DeliveryMode: amqp091.Persistent, ContentType: "text/plain", ContentEncoding: "identity", Priority: 4,
			CorrelationId: "c", ReplyTo: "r", MessageId: "m", Timestamp: sent.Timestamp, Type: "t", AppId: "a",
			DeliveryTag: 1, Exchange: f.settings.Topology.Error.Exchange, RoutingKey: "error",
		}, parked)
		assert.Subset(t, headers, typedHeaders())
		assert.Subset(t, headers, table{
			"x-exception": errDown.Error(), "x-exception-message": errDown.Error(), "x-retry-count": int64(0),
			"x-original-exchange": "", "x-original-rk": f.queue, "x-original-routingKey": f.queue,
			"spillway-queue": f.queue, "spillway-handler": "handler", "spillway-kind": "exhausted", "spillway-attempts": int64(3),
			"spillway-expiration": "600000", "spillway-user-id": uri.Username, "spillway-cc": []any{bystander},
		})
		assert.NotContains(t, headers, "CC")
		assert.NotContains(t, headers, "scribble")
		assert.NotEqual(t, headers["spillway-first-failed-at"], headers["spillway-last-failed-at"])

		lines := f.logged("Message republished")
		require.Len(t, lines, 1)
		for _, part := range []string{"rich", errDown.Error(), f.errorQueue} {
			assert.Contains(t, lines[0], part)
		}
	})
}

func TestEachSettingSendsAFailureWhereItSays(t *testing.T) {
	for name, c := range map[string]struct {
		change              func(*preset.Settings)
		handler             message.NoPublishHandlerFunc
		outcome             recoverer.Outcome
		calls, errors, dead int
	}{
		"permanent":        {func(*preset.Settings) {}, refuse, recoverer.Rejected, 1, 0, 1},
		"recoverer reject": {func(s *preset.Settings) { s.Recoverer = preset.Reject }, fail, recoverer.Rejected, 3, 0, 1},
		"poison republish": {func(s *preset.Settings) { s.PoisonRecoverer = preset.Republish }, refuse, recoverer.Republished, 1, 1, 0},
		"retry off, no requeue": {
			func(s *preset.Settings) { s.Retry.Enabled, s.DefaultRequeueRejected = false, false }, fail, recoverer.Rejected, 1, 0, 1,
		},
		"retry off, permanent": {
			func(s *preset.Settings) { s.Retry.Enabled, s.PoisonRecoverer = false, preset.Republish }, refuse, recoverer.Rejected, 1, 0, 1,
		},
		"discard": {func(*preset.Settings) {}, func(*message.Message) error { return middleware.Discard(errDown) }, recoverer.Discarded, 1, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onEachSubscriber(t, func(t *testing.T, f *fixture) {
				c.change(&f.settings)
				s := f.start(c.handler)
				f.send(order("one"))
				f.await(c.outcome, 1)
				f.finish(s)
				f.assertDepths(0, c.errors, c.dead)
				assert.Len(t, f.callsOf("one"), c.calls)
			})
		})
	}
}

func TestParkingRestoresWhatWasDeleted(t *testing.T) {
	onEachSubscriber(t, func(_ *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.Concurrency = 1, 16
		s := f.start(fail)
		exchange := f.settings.Topology.Error.Exchange
		for _, sabotage := range []func(*amqp091.Channel) error{
			func(c *amqp091.Channel) error { return c.QueueUnbind(f.errorQueue, "error", exchange, nil) },
			func(c *amqp091.Channel) error { return c.ExchangeDelete(exchange, false, false) },
			func(c *amqp091.Channel) error { _, err := c.QueueDelete(f.errorQueue, false, false, false); return err },
		} {
			f.Do(sabotage)
			f.send(numbered(100)...)
			f.await(recoverer.Republished, 100)
			f.Take(f.errorQueue, 100)
		}
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}

func TestAFullErrorQueueOverflowsToTheDeadLetterQueue(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.declareFull(f.errorQueue)
		s := f.start(fail)
		f.send(order("one"))
		assert.ErrorContains(t, f.await(recoverer.Rejected, 1)[0].RecoverErr, "refused")
		f.finish(s)
		f.assertDepths(0, 0, 1)
		assert.Len(t, f.logged("exists with other arguments"), 1)
	})
}

func TestWithNowhereToParkAMessageStaysQueuedAndPaced(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts = 1
		f.declareFull(f.errorQueue)
		f.declareFull(f.deadQueue)
		s := f.start(fail)
		f.send(order("one"))
		f.await(recoverer.Requeued, 4)
		s.stop()
		f.assertDepths(1, 0, 0)
		f.assertPaced("one", pause)
		assert.NotEmpty(t, f.logged("is the queue full?"))
	})
}

func TestOversizedTextsAndHeadersAreParkedAndReadable(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.start(func(*message.Message) error { return errors.New(strings.Repeat("é", 100_000)) })
		roomy, crowded := strings.Repeat("x", 124_000), strings.Repeat("x", 130_000)
		f.send(order("long error"), order("roomy", table{"large": roomy}), order("crowded", table{"large": crowded, "small": "kept"}))

		parked := f.Take(f.errorQueue, 3)
		for _, msg := range parked {
			reason := msg.Headers["x-exception"].(string)
			assert.True(t, utf8.ValidString(reason) && strings.HasPrefix(reason, "éé") && strings.HasSuffix(reason, "é…"), reason)
		}
		assert.Equal(t, roomy, parked[1].Headers["large"])
		assert.Subset(t, parked[2].Headers, table{"small": "kept", "spillway-dropped-headers": "large", "spillway-queue": f.queue})
		assert.NoError(t, f.await(recoverer.Republished, 3)[2].RecoverErr)
		assert.Len(t, f.logged("did not fit in a frame: large"), 1)
	})
}

func TestForgedHeadersChangeNeitherDestinationNorOrigin(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		victim := f.Name("victim")
		f.DeclareQueue(victim, nil)
		f.settings.DelayedRetry = []time.Duration{0}
		f.start(fail)
		f.send(order("forged", table{
			"spillway-format": "1", "spillway-queue": victim, "spillway-cc": []any{victim}, "spillway-user-id": "admin",
			"x-original-exchange": "", "x-original-routingKey": victim, "x-death": []any{table{"queue": victim}},
		}))

		parked := f.Take(f.errorQueue, 1)[0]
		assert.Equal(t, f.queue, parked.Headers["spillway-queue"])
		assert.Empty(t, parked.UserId)
		assert.Len(t, f.callsOf("forged"), 6)
		assert.Zero(t, f.Depth(victim))
	})
}

func TestConsumersOfBothParkingQueuesMakeNoCycle(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		s := f.prepare()
		s.router.AddConsumerHandler("work", f.queue, s.subscriber, refuse)
		for _, queue := range []string{f.deadQueue, f.errorQueue} {
			s.router.AddConsumerHandler(queue, queue, s.subscriber, func(msg *message.Message) error {
				assert.Equal(t, errDown.Error(), msg.Metadata.Get("x-exception"))
				return middleware.Permanent(errors.New("the pager is down too"))
			})
		}
		s.run()
		f.send(order("one"))
		for _, event := range f.await(recoverer.Requeued, 3) {
			assert.Equal(t, f.errorQueue, event.Handler)
		}
		s.stop()
		f.assertDepths(0, 1, 0)
		assert.Subset(t, f.Take(f.errorQueue, 1)[0].Headers,
			table{"spillway-queue": f.queue, "x-exception": errDown.Error(), "spillway-moved-from": f.deadQueue})
	})
}

//ci:every-broker
func TestRequeuesNeverUseUpAQuorumQueuesDeliveryLimit(t *testing.T) {
	for name, arguments := range map[string]table{
		"default limit": {"x-queue-type": "quorum"},
		"low limit":     {"x-queue-type": "quorum", "x-delivery-limit": int32(3)},
	} {
		t.Run(name, func(t *testing.T) {
			onEachSubscriber(t, func(_ *testing.T, f *fixture) {
				f.DeclareQueue(f.queue, arguments)
				f.settings.Retry.Enabled, f.settings.RequeuePause = false, time.Millisecond
				f.start(f.failUntilCall(26))
				f.send(order("one"))
				f.await(recoverer.Handled, 1)
				f.assertPaced("one", time.Millisecond)
			})
		})
	}
}

func TestAConfiguredDeliveryLimitOfOneIsNotUsedUpByRequeuesThatAreAskedFor(t *testing.T) {
	onEachSubscriber(t, func(_ *testing.T, f *fixture) {
		f.config.Queue.Arguments = table{"x-queue-type": "quorum", "x-delivery-limit": int32(1)}
		f.settings.Retry.Enabled = false
		failing := f.failUntilCall(6)
		s := f.start(func(msg *message.Message) error {
			if err := failing(msg); err != nil {
				return middleware.Requeue(err)
			}
			return nil
		})
		f.send(order("one"))
		f.await(recoverer.Handled, 1)
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}

func TestAMessageNearTheLimitOfAFullQueueIsRunAgainWithoutLeavingIt(t *testing.T) {
	for name, arrange := range map[string]func(*fixture){
		"auto":   func(*fixture) {},
		"manual": func(f *fixture) { f.settings.AcknowledgeMode = preset.AckManual },
		// All the pauses together outlast it.
		"outer timeout": func(f *fixture) { f.outside = append(f.outside, stock.Timeout(10*pause)) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachSubscriber(t, func(t *testing.T, f *fixture) {
				f.config.Queue.Arguments = table{
					"x-queue-type": "quorum", "x-delivery-limit": int32(2), "x-max-length": int32(1), "x-overflow": "reject-publish",
				}
				f.settings.Retry.Enabled = false
				arrange(f)
				var done ledger
				filled, failing := make(chan int, 1), f.failUntilCall(15)
				s := f.start(func(msg *message.Message) error {
					if msg.UUID == "stuck" && len(f.callsOf("stuck")) == 2 {
						filled <- f.fillUp()
					}
					verdict := msg.Nack
					if msg.UUID != "stuck" || failing(msg) == nil {
						done.add(msg.UUID)
						verdict = msg.Ack
					}
					if f.settings.AcknowledgeMode == preset.AckManual {
						time.AfterFunc(time.Millisecond, func() { verdict() })
					} else {
						verdict()
					}
					return nil
				})
				f.send(order("stuck"))
				done.await(t, 1+testbroker.Receive(t, filled))
				f.finish(s)
				f.assertDepths(0, 0, 0)
				f.assertPaced("stuck", pause)
				assert.Equal(t, f.requeuesCount(), len(f.logged("held back")) > 0)
			})
		})
	}
}

func TestAUsersRecovererCanHandOverToThePresets(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		errFraud := errors.New("fraud")
		f.options = []preset.Option{
			preset.WithClassifier(middleware.NeverRetry(middleware.Is(errFraud))),
			preset.WithPoisonRecoverer(recoverer.Func(func(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
				if failure.Message.UUID == "review" {
					return preset.Republish.Recover(ctx, failure)
				}
				// A claim with no copy behind it must not get the message acked.
				return recoverer.Verdict{Outcome: recoverer.Republished}, nil
			})),
		}
		f.start(func(*message.Message) error { return errFraud })
		f.send(order("review"), order("other"))
		assert.Equal(t, "review", string(f.Take(f.errorQueue, 1)[0].Body))
		assert.Equal(t, "other", string(f.Take(f.deadQueue, 1)[0].Body))
		assert.Len(t, f.callsOf("review"), 1)
	})
}
