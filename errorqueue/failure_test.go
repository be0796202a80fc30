package errorqueue_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
)

func with(base, more amqp.Table) amqp.Table {
	merged := maps.Clone(base)
	maps.Copy(merged, more)
	return merged
}

func TestEachParkerIsBelievedOnlyInWhatItRecords(t *testing.T) {
	t.Parallel()
	staleDeath := amqp.Table{"x-death": []any{amqp.Table{"queue": "elsewhere", "reason": "expired", "time": failedAt}}}
	spring := amqp.Table{"x-exception-message": "boom", "x-exception-stacktrace": "at Orders.java", "x-original-exchange": ""}
	poison := amqp.Table{"reason_poisoned": "boom", "topic_poisoned": "orders", "handler_poisoned": "ship"}
	ours := parkedAs(amqp.Delivery{}, header.Failure{Queue: "orders", Handler: "ship", Error: "ours", Attempts: 3, LastAt: failedAt}).Headers
	waiting := maps.Clone(ours)
	delete(waiting, header.Kind)

	fromSpring := errorqueue.Message{Kind: "external", Error: "boom", Stack: "at Orders.java"}
	fromPoison := errorqueue.Message{Kind: "poisoned", Error: "boom", Topic: "orders", Handler: "ship"}
	fromUs := errorqueue.Message{Origin: "orders", Kind: "exhausted", Error: "ours", Handler: "ship", Attempts: 3, LastFailedAt: failedAt}
	fromWaitQueue := fromUs
	fromWaitQueue.Kind = ""

	cases := map[string]struct {
		headers amqp.Table
		want    errorqueue.Message
	}{
		"Spillway":                        {ours, fromUs},
		"Spillway, after PoisonQueue":     {with(ours, poison), fromUs},
		"a wait queue":                    {waiting, fromWaitQueue},
		"Spring":                          {spring, fromSpring},
		"Spring, with a stale x-death":    {with(spring, staleDeath), fromSpring},
		"Spring, with Spillway's headers": {with(ours, spring), fromSpring},
		"PoisonQueue":                     {poison, fromPoison},
		"PoisonQueue, after a retry":      {with(waiting, poison), fromPoison},
		"a hand-written consumer":         {with(staleDeath, amqp.Table{"x-exception": "boom"}), errorqueue.Message{Kind: "external", Error: "boom"}},
		"nobody":                          {nil, errorqueue.Message{}},
	}
	s := newScene(t, classic)
	for name, c := range cases {
		s.park(amqp.Publishing{Headers: c.headers, Body: []byte(name)})
	}

	messages := s.list(all)

	require.Len(t, messages, len(cases))
	for _, msg := range messages {
		name := string(msg.Delivery.Body)
		msg.ID, msg.Retries, msg.Delivery = "", 0, amqp.Delivery{}
		assert.Equal(t, cases[name].want, msg, name)
	}
}

func TestTheBrokersRecordOutranksAForgedOrigin(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.deadLetter(parked("forged", "forged", "body"))

	msg := s.list(all)[0]

	assert.Equal(t, s.work, msg.Origin)
	assert.Equal(t, "dead-lettered by the broker: rejected", msg.Error)
	assert.WithinDuration(t, time.Now(), msg.LastFailedAt, time.Hour)
}

func TestTheOriginSurvivesAnErrorThatWasCutToFit(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.park(parkedAs(amqp.Delivery{Headers: amqp.Table{"large": strings.Repeat("x", 124_000)}},
		header.Failure{Queue: s.work, Error: strings.Repeat("é", 2000)}))

	msg := s.list(all)[0]

	require.NotEqual(t, msg.Delivery.Headers[header.Exception], msg.Delivery.Headers[header.ExceptionMessage])
	assert.Equal(t, s.work, msg.Origin)
}
