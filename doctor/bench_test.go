package doctor_test

import (
	"fmt"
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// BenchmarkCheck checks 5,000 queues, of which 200 are quorum queues, beside one plain listing of them.
func BenchmarkCheck(b *testing.B) {
	const total, withWaitQueue = 5000, 100
	s := newScene(b)
	s.settings.Topology.QueueType = "quorum"
	var declared []string
	for i := range withWaitQueue {
		declared = append(declared, fmt.Sprint("orders-", i))
	}
	s.declare(declared...)
	for i := range total - 2*withWaitQueue - 2 {
		s.DeclareQueue(fmt.Sprint("tenant-", i), amqp.Table{"x-dead-letter-exchange": "dlx_exchange", "x-dead-letter-routing-key": "dlx.route"})
	}

	b.Run("listing", func(b *testing.B) {
		for b.Loop() {
			s.Request(http.MethodGet, "queues/{vhost}", nil)
		}
	})
	b.Run("sound", func(b *testing.B) {
		for b.Loop() {
			require.Equal(b, total, s.expect().Queues)
		}
	})
	s.SetPolicy("tidy", ".*", 0, keys{"expires": hour})
	b.Run("a finding for every queue", func(b *testing.B) {
		for b.Loop() {
			require.Len(b, s.check().Findings, total)
		}
	})
}
