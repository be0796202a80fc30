package main

import (
	"cmp"
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

type messageJSON struct {
	ID            string `json:"id"`
	MessageID     string `json:"message_id"`
	Origin        string `json:"origin"`
	Topic         string `json:"topic"`
	Handler       string `json:"handler"`
	Kind          string `json:"kind"`
	Error         string `json:"error"`
	Attempts      int    `json:"attempts"`
	Retries       int    `json:"retries"`
	FirstFailedAt string `json:"first_failed_at,omitempty"`
	LastFailedAt  string `json:"last_failed_at,omitempty"`
	BodyBytes     int    `json:"body_bytes"`

	History           *historyJSON `json:"history,omitempty"`
	UnreadableHeaders []string     `json:"unreadable_headers,omitempty"`
}

func (a *app) listCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "list [ID...]",
		Short:   "List messages, one to a line",
		Example: "  spillway list --limit 20\n  spillway list --origin payments --json",
	}
	selection := addSelection(command)
	asJSON := command.Flags().Bool("json", false, "print one JSON object for each message")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *asJSON {
			return a.forEach(command.Context(), *selection, func(msg errorqueue.Message) error {
				return a.printJSON(newMessageJSON(msg))
			})
		}
		table := listTable{terminal: a.terminal}
		err := a.forEach(command.Context(), *selection, table.add)
		return cmp.Or(err, table.flush())
	}
	return command
}

func (a *app) forEach(ctx context.Context, selection errorqueue.Selection, visit func(errorqueue.Message) error) error {
	return a.withQueue(ctx, func(queue *errorqueue.Queue) error {
		none := true
		var found []string
		defer func() { a.noteTwins(selection.IDs, found) }()
		for msg, err := range queue.Messages(ctx, selection) {
			if err != nil {
				return err
			}
			if err := visit(msg); err != nil {
				return err
			}
			if none = false; len(selection.IDs) > 0 {
				found = append(found, msg.ID)
			}
		}
		if none {
			a.note("No messages in %s are selected.", oneLine(a.config.Queue))
			a.pointToOtherQueue(ctx, queue)
		}
		return nil
	})
}

func newMessageJSON(msg errorqueue.Message) messageJSON {
	return messageJSON{
		ID:            msg.ID,
		MessageID:     msg.MessageID,
		Origin:        msg.Origin,
		Topic:         msg.Topic,
		Handler:       msg.Handler,
		Kind:          msg.Kind,
		Error:         msg.Error,
		Attempts:      msg.Attempts,
		Retries:       msg.Retries,
		FirstFailedAt: readable.Time(msg.FirstFailedAt, time.RFC3339Nano),
		LastFailedAt:  readable.Time(msg.LastFailedAt, time.RFC3339Nano),
		BodyBytes:     len(msg.Delivery.Body),

		History:           newHistoryJSON(msg.History),
		UnreadableHeaders: msg.UnreadableHeaders,
	}
}

// listTable aligns its rows a page at a time, so that a long list neither waits for its end nor fills memory.
type listTable struct {
	*terminal
	page        []listRow
	originWidth int
}

type listRow struct{ id, age, origin, err string }

func (t *listTable) add(msg errorqueue.Message) error {
	const pageRows = 1000
	if t.originWidth == 0 {
		t.push(listRow{"ID", "AGE", "ORIGIN", "ERROR"})
	}
	t.push(listRow{msg.ID, age(msg.LastFailedAt), originName(msg.Origin), errorText(msg.Error)})
	if len(t.page) < pageRows {
		return nil
	}
	return t.flush()
}

func (t *listTable) push(row listRow) {
	t.page = append(t.page, row)
	t.originWidth = max(t.originWidth, utf8.RuneCountInString(row.origin))
}

func (t *listTable) flush() error {
	const leastOfError = 8
	var lines []byte
	for _, row := range t.page {
		start := fmt.Sprintf("%-12s  %4s  %-*s  ", row.id, row.age, t.originWidth, row.origin)
		if t.width > 0 {
			row.err = readable.Shorten(row.err, max(t.width-utf8.RuneCountInString(start), leastOfError))
		}
		lines = fmt.Appendln(lines, start+row.err)
	}
	t.page = t.page[:0]
	_, err := t.Write(lines)
	return err
}
