package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/readable"
	"github.com/spillway/spillway/internal/wire"
)

const shownTime = time.DateTime + " MST"

func (a *app) showCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "show [ID...]",
		Short:   "Show messages in full: error, stack, headers and body",
		Example: "  spillway show 3f9a1c07be42\n  spillway show --match timeout --limit 1",
	}
	selection := addSelection(command)
	command.PreRunE = requireSelection(selection)
	command.RunE = func(command *cobra.Command, _ []string) error {
		var separator string
		return a.forEach(command.Context(), *selection, func(msg errorqueue.Message) error {
			defer func() { separator = "\n---\n\n" }()
			return a.printf("%s%s", separator, describe(msg))
		})
	}
	return command
}

// describe indents all that comes from the message, so that none of it can pass for a heading.
func describe(msg errorqueue.Message) string {
	description := fields(
		"ID", msg.ID,
		"Message ID", msg.MessageID,
		"Origin", originName(msg.Origin),
		"Topic", msg.Topic,
		"Handler", msg.Handler,
		"Kind", msg.Kind,
		"Attempts", nonZero(msg.Attempts),
		"Retries", nonZero(msg.Retries),
		"First failed", formatTime(msg.FirstFailedAt, shownTime),
		"Last failed", formatTime(msg.LastFailedAt, shownTime),
		"Trace", msg.TraceID,
		"Unreadable headers", strings.Join(msg.UnreadableHeaders, ", "),
	)
	section := func(title, content string) {
		if content != "" {
			description += "\n\n" + title + "\n" + indent(content, "  ")
		}
	}
	section("Error", block(msg.Error))
	section("Stack", block(msg.Stack))
	section("History", describeHistory(msg.History))
	section("Properties", properties(msg.Delivery))
	section("Headers", otherHeaders(msg))
	if body, form := readable.Body(msg.Delivery.Body); body == "" {
		description += "\n\nBody (empty)"
	} else {
		section(fmt.Sprintf("Body (%s, %d bytes)", form, len(msg.Delivery.Body)), block(body))
	}
	return description
}

func properties(d amqp.Delivery) string {
	return fields(
		"content-type", d.ContentType,
		"content-encoding", d.ContentEncoding,
		"priority", nonZero(int(d.Priority)),
		"correlation-id", d.CorrelationId,
		"reply-to", d.ReplyTo,
		"expiration", d.Expiration,
		"message-id", d.MessageId,
		"timestamp", formatTime(d.Timestamp, time.RFC3339),
		"type", d.Type,
		"user-id", d.UserId,
		"app-id", d.AppId,
	)
}

// otherHeaders leaves out the long texts that have a section of their own.
func otherHeaders(msg errorqueue.Message) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(msg.Delivery.Headers)) {
		value := wire.Text(msg.Delivery.Headers[name])
		switch {
		case value == msg.Error && (name == header.Exception || name == header.ExceptionMessage):
		case value == msg.Stack && name == header.Stacktrace:
		case name == header.HistoryName && msg.History.Count > 0:
		case value == "":
			pairs = append(pairs, name, `""`)
		default:
			pairs = append(pairs, name, value)
		}
	}
	return fields(pairs...)
}

// fields aligns names and values, given by turns, and skips empty values.
func fields(pairs ...string) string {
	var lines strings.Builder
	columns := tabwriter.NewWriter(&lines, 0, 0, 2, ' ', 0)
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			fmt.Fprintf(columns, "%s\t%s\n", oneLine(pair[0]), oneLine(pair[1]))
		}
	}
	_ = columns.Flush() // A strings.Builder takes every write.
	return strings.TrimSuffix(lines.String(), "\n")
}

func nonZero(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}
