package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

const (
	shownTime = time.DateTime + " MST"
	// showMemory is a soft limit. The AMQP client grows a large body step by step, and the steps would pile up uncollected.
	showMemory = 32 << 20
)

func (a *app) showCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "show [ID...]",
		Short:   "Show messages in full: error, stack, headers and body",
		Example: "  spillway show 3f9a1c07be42\n  spillway show --match timeout --limit 1",
	}
	selection := addSelection(command)
	command.PreRunE = requireSelection(selection)
	command.RunE = func(command *cobra.Command, _ []string) error {
		a.limitMemory(showMemory)
		var separator string
		return a.forEach(command.Context(), *selection, func(msg errorqueue.Message) error {
			defer func() { separator = "\n---\n\n" }()
			if err := a.printf("%s%s\n", separator, describe(msg)); err != nil {
				return err
			}
			return a.printBody(msg)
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
		"First failed", readable.Time(msg.FirstFailedAt, shownTime),
		"Last failed", readable.Time(msg.LastFailedAt, shownTime),
		"Trace", msg.TraceID,
		"Unreadable headers", strings.Join(msg.UnreadableHeaders, ", "),
	)
	section := func(title, content string) {
		if content != "" {
			description += "\n\n" + title + "\n" + indent(content, "  ")
		}
	}
	section("Error", block(msg.Error))
	section("Note", readable.EditWarning(msg.Delivery.Headers))
	section("Stack", block(msg.Stack))
	section("History", describeHistory(msg.History))
	section("Properties", namedFields(readable.Properties(msg.Delivery)))
	headers := maps.Clone(msg.Delivery.Headers)
	readable.RemoveSections(headers, msg.Error, msg.Stack, msg.History.Count > 0)
	section("Headers", namedFields(readable.Headers(headers)))
	return description
}

// printBody writes in pieces, so that a large body is in memory only as it came and decoded.
func (a *app) printBody(msg errorqueue.Message) error {
	size := len(msg.Delivery.Body)
	if size == 0 {
		return a.printf("Body (empty)")
	}
	body := a.config.Codecs.Decode(msg.Delivery)
	form := readable.FormOf(body.Text)
	heading := fmt.Sprintf("Body (%s, %d bytes)", form, size)
	if len(body.Steps) > 0 {
		heading = fmt.Sprintf("Body (%s, from %d bytes of %s)", form, size, strings.Join(body.Steps, " and "))
	} else if body.Err != nil {
		heading += ", shown as it is: " + body.Err.Error()
	}
	out := indenter{a.terminal}
	if _, err := fmt.Fprintln(out, oneLine(heading)); err != nil {
		return err
	}
	return cmp.Or(readable.WriteBody(out, body.Text, form), a.printf(""))
}

// indenter starts each line but the first with two spaces.
type indenter struct{ to io.Writer }

func (w indenter) Write(p []byte) (int, error) {
	if _, err := w.to.Write(bytes.ReplaceAll(p, []byte("\n"), []byte("\n  "))); err != nil {
		return 0, err
	}
	return len(p), nil
}

func namedFields(named []readable.Field) string {
	var pairs []string
	for _, field := range named {
		pairs = append(pairs, field.Name, cmp.Or(field.Value, `""`))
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
