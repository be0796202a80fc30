package main

import (
	"bytes"
	"fmt"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// BenchmarkList compares a real process listing 100,000 messages of 1 KB with one listing 10,000.
// Linear time is a time-ratio of 10, and constant memory a memory-ratio of 1.
func BenchmarkList(b *testing.B) {
	for name, arguments := range map[string]amqp.Table{"classic": {"x-queue-type": "classic"}, "quorum": quorum} {
		b.Run(name, func(b *testing.B) {
			few, many := newBacklog(b, arguments, 10_000), newBacklog(b, arguments, 100_000)
			for b.Loop() {
				few.list()
				many.list()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(many.took.Seconds()/float64(b.N), "s/100k")
			b.ReportMetric(many.peakBytes/1e6, "peak-MB")
			b.ReportMetric(many.took.Seconds()/few.took.Seconds(), "time-ratio")
			b.ReportMetric(many.peakBytes/few.peakBytes, "memory-ratio")
		})
	}
}

// BenchmarkListOfMixedSizes lists 300 messages of 2 MiB that follow just enough small ones for the largest batch.
func BenchmarkListOfMixedSizes(b *testing.B) {
	const small, large = 8 + 64 + 512, 300
	q := &backlog{operator: newOperator(b, nil), size: small + large}
	q.parkOrders(small)
	body := bytes.Repeat([]byte("x"), 2<<20)
	for range large {
		q.park(failed(q.work, "boom", amqp.Delivery{Body: body}))
	}
	for b.Loop() {
		q.list()
	}
	b.ReportMetric(q.peakBytes/1e6, "peak-MB")
}

type backlog struct {
	*operator
	size      int
	took      time.Duration
	peakBytes float64
}

func newBacklog(b *testing.B, arguments amqp.Table, size int) *backlog {
	o := newOperator(b, arguments)
	chunk := make([]amqp.Publishing, 1000)
	body := bytes.Repeat([]byte("x"), 1024)
	for parked := 0; parked < size; parked += len(chunk) {
		for i := range chunk {
			chunk[i] = failed(o.work, fmt.Sprintf("order %d: connection refused", parked+i), amqp.Delivery{Body: body})
		}
		o.park(chunk...)
	}
	return &backlog{operator: o, size: size}
}

// lineCounter keeps this process small: Linux counts its peak toward that of a child.
type lineCounter int

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte("\n")))
	return len(p), nil
}

func (q *backlog) list() {
	var lines lineCounter
	process := q.process("list")
	process.Stdout = &lines
	start := time.Now()
	require.NoError(q.t, process.Run())
	q.took += time.Since(start)
	q.peakBytes = max(q.peakBytes, float64(process.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)*1024)
	require.EqualValues(q.t, q.size+1, lines)
}
