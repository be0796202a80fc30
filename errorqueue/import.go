package errorqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/jsonl"
)

// ImportOptions adjusts Import.
type ImportOptions struct {
	// Exchange is an exchange to publish through, for a user who may not write to the default one.
	Exchange string
	// RoutingKey is the key by which the queue is bound to Exchange. The default is the queue's name.
	RoutingKey string
	// DryRun checks the file and counts its messages, and publishes nothing.
	DryRun bool
}

// Import adds the messages of an export to the queue, and returns how many the broker confirmed.
// It also takes what the "get" of the management API returns, one message to a line.
// A message may be indented over several lines. A byte order mark, UTF-16 with one, CRLF and blank lines are fine.
// It reads the file twice: if a line is wrong or longer than 256 MiB, the error names it and nothing is published.
//
// As in any copy that Spillway makes, CC, BCC, the user ID and the expiration are moved to spillway-* headers,
// and x-death gives way to headers that tell the same origin and reason.
func (q *Queue) Import(ctx context.Context, file io.ReadSeeker, options ImportOptions) (imported int, err error) {
	if options.Exchange == "" && options.RoutingKey != "" {
		return 0, fmt.Errorf("the routing key %q needs an exchange", options.RoutingKey)
	}
	outbox, err := q.openOutbox(ctx)
	if err != nil {
		return 0, err
	}
	var total int
	if err := q.readExport(ctx, file, func(int, amqp.Publishing) error { total++; return nil }); err != nil {
		return 0, err
	}
	if options.DryRun {
		return total, nil
	}

	progress := q.progressOf(ctx)
	to := broker.Target{Exchange: options.Exchange, RoutingKey: cmp.Or(options.RoutingKey, q.name)}
	err = q.readExport(ctx, file, func(line int, msg amqp.Publishing) error {
		return outbox.send(ctx, to, msg, func(err error) error {
			if err != nil {
				return fmt.Errorf("line %d: %w; the lines before it are imported", line, err)
			}
			imported++
			progress(Progress{Done: imported, Total: total})
			return nil
		})
	})
	err = cmp.Or(outbox.flush(), err)
	return imported, err
}

// readExport visits the file's messages, from its start.
func (q *Queue) readExport(ctx context.Context, file io.ReadSeeker, visit func(line int, msg amqp.Publishing) error) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return fmt.Errorf("an import is read twice, so it has to be a file: %w", err)
	}
	for lines := jsonl.NewReader(file, maxLine); ctx.Err() == nil; {
		msg, err := q.readPublishing(lines)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", lines.Number, err)
		}
		if err := visit(lines.Number, msg); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (q *Queue) readPublishing(lines *jsonl.Reader) (amqp.Publishing, error) {
	line, err := lines.Next()
	if err != nil {
		return amqp.Publishing{}, err
	}
	d, err := parseRecord(line)
	if err != nil {
		return amqp.Publishing{}, err
	}
	return q.copyWhole(d, keepFailure(d))
}
