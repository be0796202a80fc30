package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/spillway/spillway/internal/sqlstore"
)

const idleTitle = "Outbox, idle"

// queryCounter is a pgx.QueryTracer. It sees BEGIN and COMMIT too.
type queryCounter struct{ atomic.Int64 }

func (c *queryCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	return ctx
}

func (*queryCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

// reportIdle prints the queries of a relay with nothing to do, and the time from a commit until a consumer has the message.
func (s *servers) reportIdle() (err error) {
	const idleTime, samples, longestGap = 5 * time.Second, 31, 500 * time.Millisecond
	ctx, stop := context.WithTimeout(context.Background(), runTimeout)
	defer stop()
	config, err := pgx.ParseConfig(s.dsn)
	if err != nil {
		return err
	}
	queries := new(queryCounter)
	config.Tracer = queries
	db := stdlib.OpenDB(*config)
	defer db.Close()
	r, err := byOutbox("")(ctx, db)
	if err != nil {
		return err
	}
	publisher, closePublisher, err := s.newPublisher()
	if err != nil {
		return err
	}
	defer closePublisher()
	channel, err := s.broker.Channel()
	if err != nil {
		return err
	}
	defer channel.Close()
	deliveries, err := channel.Consume(queue, "", true, false, false, false, nil)
	if err != nil {
		return err
	}

	queries.Store(0)
	ended := make(chan error, 1)
	go func() { ended <- r.run(ctx, publisher) }()
	defer func() { stop(); err = errors.Join(err, <-ended) }()
	time.Sleep(idleTime)
	idleQueries := queries.Load()

	var latencies []float64
	for range samples {
		time.Sleep(rand.N(longestGap))
		if err := sqlstore.Transact(ctx, db, sql.LevelDefault, func(tx *sql.Tx) error { return r.store(ctx, tx, newMessages(ctx, 1)) }); err != nil {
			return err
		}
		committed := time.Now()
		select {
		case <-deliveries:
			latencies = append(latencies, time.Since(committed).Seconds()*1000)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	fmt.Printf("\n%s\n  %.1f queries a second\n  from commit to consumer: a median of %.0f ms (%.0f to %.0f) over %d messages\n",
		idleTitle, float64(idleQueries)/idleTime.Seconds(), median(latencies), slices.Min(latencies), slices.Max(latencies), samples)
	return nil
}
