package metrics

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway/spillway/internal/backlog"
)

// backlogTimeout keeps a silent database from failing a whole scrape, which Prometheus ends after 10 s by default.
const backlogTimeout = 3 * time.Second

// Outbox is an *outbox.Outbox. It is an interface so that this package does not link the outbox.
type Outbox interface {
	Backlog(ctx context.Context) (backlog.Backlog, error)
}

// RegisterOutbox registers these metrics, which each scrape reads from the outbox's table with one query:
//
//	spillway_outbox_messages
//	spillway_outbox_stuck_messages
//	spillway_outbox_oldest_age_seconds
//	spillway_outbox_readable
//
// To register a second outbox, give each a label named outbox, which the alert rules go by, with [prometheus.WrapRegistererWith].
func RegisterOutbox(registry prometheus.Registerer, box Outbox) error {
	if registry == nil || box == nil {
		return errors.New("the registry or the outbox is nil")
	}
	if err := registry.Register(outboxCollector{box}); err != nil {
		return fmt.Errorf("cannot register Spillway's metrics: %w", err)
	}
	return nil
}

var (
	outboxMessages = prometheus.NewDesc("spillway_outbox_messages", "Messages in the outbox that are due and not yet sent.", nil, nil)
	outboxStuck    = prometheus.NewDesc("spillway_outbox_stuck_messages", "Messages in the outbox that the broker has not taken.", nil, nil)
	outboxOldest   = prometheus.NewDesc("spillway_outbox_oldest_age_seconds", "How long the oldest unsent message has been due.", nil, nil)
	outboxReadable = prometheus.NewDesc("spillway_outbox_readable", "0 if the outbox's table could not be read for this scrape.", nil, nil)
)

type outboxCollector struct{ box Outbox }

func (outboxCollector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{outboxMessages, outboxStuck, outboxOldest, outboxReadable} {
		descriptions <- description
	}
}

func (c outboxCollector) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value float64) {
		metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value)
	}
	ctx, cancel := context.WithTimeout(context.Background(), backlogTimeout)
	defer cancel()
	b, err := c.box.Backlog(ctx)
	if err != nil {
		gauge(outboxReadable, 0)
		return
	}
	gauge(outboxReadable, 1)
	gauge(outboxMessages, float64(b.Messages))
	gauge(outboxStuck, float64(b.Stuck))
	gauge(outboxOldest, b.Oldest.Seconds())
}
