package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const noConsumer = "Warning: work has no consumer, so messages wait there. If its handler was renamed, replay with --to.\n"

func TestAChangeNeedsAYes(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(2)
	file := filepath.Join(t.TempDir(), "export.jsonl")
	require.Equal(t, result{stderr: "Exported 2 messages.\n"}, o.run("export", "--output", file))

	for _, args := range [][]string{{"replay", "--all"}, {"drop", "--all"}, {"import", file}} {
		for _, answer := range []string{"", "\n", "n\n", "yesterday\n"} {
			o.keyboard = strings.NewReader(answer)
			got := o.run(args...)
			assert.Equal(t, exitFailed, got.code)
			assert.Contains(t, got.stderr, "2 messages")
		}
		o.keyboard = nil
		assert.Equal(t, exitUsage, o.run(args...).code)
		assert.Contains(t, o.run(append(args, "--dry-run", "--yes")...).stdout, "Would "+args[0]+" 2 messages")
		require.Equal(t, 2, o.Depth(o.errors))
	}

	o.keyboard = strings.NewReader(" Y\r\n")
	assert.Equal(t, "Imported 2 messages.\n", o.run("import", file).stdout)
	assert.Equal(t, result{stdout: "Replayed 3 messages.\n", stderr: noConsumer}, o.run("replay", "--limit", "3", "--yes"))
	assert.Equal(t, result{stdout: "Dropped 1 message for good.\n"}, o.run("drop", "--all", "--yes"))
	assert.Equal(t, []int{0, 3}, []int{o.Depth(o.errors), o.Depth(o.work)})
}

// hesitation is an operator who answers only after something else has happened.
type hesitation func()

func (meanwhile hesitation) Read([]byte) (int, error) {
	meanwhile()
	return 0, io.EOF
}

func TestWhatIsParkedWhileTheQuestionStandsIsLeftAlone(t *testing.T) {
	t.Parallel()
	o := newOperator(t, quorum)
	o.parkOrders(2)
	// Two of the newcomers are exact twins of those that were shown.
	o.keyboard = io.MultiReader(hesitation(func() { o.parkOrders(3) }), strings.NewReader("y\n"))

	got := o.run("drop", "--all")

	assert.Contains(t, got.stdout, "Dropped 2 messages")
	assert.Equal(t, 3, o.Depth(o.errors))
}

func TestMessagesThatCannotBeReplayedAreNamedWithTheirOwnExitCode(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.park(amqp.Publishing{}, failed(o.Name("gone"), "boom", amqp.Delivery{}))

	for _, consent := range []string{"--yes", "--yes=false"} {
		o.parkOrders(1)
		o.keyboard = strings.NewReader("y\n")
		got := o.run("replay", "--all", consent)

		assert.Equal(t, exitKept, got.code)
		assert.Contains(t, got.stdout, "Replayed 1 message.")
		assert.Contains(t, got.stderr, "the origin queue is not recorded.\nName a queue with --to.")
		assert.Contains(t, got.stderr, "no such queue")
	}
	assert.Equal(t, result{stdout: "Replayed 2 messages to work.\n", stderr: noConsumer}, o.run("replay", "--all", "--yes", "--to", o.work))
}

func TestAnExportNeverReplacesAFileOrLeavesHalfOfOne(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(1)
	earlier, half := filepath.Join(t.TempDir(), "earlier"), filepath.Join(t.TempDir(), "half")
	require.NoError(t, os.WriteFile(earlier, []byte("the last copy"), 0o600))

	assert.Equal(t, exitFailed, o.run("export", "-o", earlier).code)
	assert.Equal(t, exitNotFound, o.run("export", "-o", half, "order-0", "mistyped").code)

	content, err := os.ReadFile(earlier)
	require.NoError(t, err)
	assert.Equal(t, "the last copy", string(content))
	assert.NoFileExists(t, half)
}

func TestTheQuestionAndTheReportSayThatNobodyReadsTheQueue(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(1)
	o.keyboard = strings.NewReader("y\n")

	question, report, _ := strings.Cut(o.run("replay", "--all").stderr, "[y/N] ")

	assert.Contains(t, question, noConsumer)
	assert.Equal(t, noConsumer, report)
}

func TestAMessageWithAnUnreadableHeaderIsNamedWithTheWayOut(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.Publish("", o.work, amqp.Publishing{Headers: amqp.Table{"ids": make([]any, 9000)}}, amqp.Publishing{})
	unreadable := []string{"--queue", o.work, "--header", "spillway-unreadable-headers=*"}
	replay := append([]string{"replay", "--yes", "--to", o.errors}, unreadable...)
	shown := o.run(append([]string{"show"}, unreadable...)...).stdout
	require.Contains(t, shown, "Unreadable headers  ids")

	got := o.run(replay...)
	assert.Equal(t, exitKept, got.code)
	assert.Contains(t, got.stderr, "Keeping 1 message ("+strings.Fields(shown)[1]+")")
	assert.Contains(t, got.stderr, "Add --move-unreadable")

	assert.Equal(t, exitDone, o.run(append(replay, "--move-unreadable")...).code)
	assert.Contains(t, o.Take(o.errors, 1)[0].Headers, "spillway-unreadable-headers")
	assert.Empty(t, o.Take(o.work, 1)[0].Headers)
}

func TestAnExportThatUsedTheLastLookKeepsWhatItRead(t *testing.T) {
	t.Parallel()
	o := newOperator(t, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 1})
	o.parkOrders(2)
	require.Contains(t, o.run("list").stderr, "drops a message at look 2, and this was look 1")

	got := o.run("export", "-o", filepath.Join(t.TempDir(), "last.jsonl"))

	assert.Equal(t, exitFailed, got.code)
	saved := regexp.MustCompile(`is in (.*), which`).FindStringSubmatch(got.stderr)
	require.NotNil(t, saved, got.stderr)
	assert.Equal(t, "Imported 2 messages.\n", o.run("import", "--yes", saved[1]).stdout)
}

func TestAnExportThatCannotBeCreatedNamesTheFileThatWasAskedFor(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	file := filepath.Join(t.TempDir(), "missing", "export.jsonl")

	got := o.run("export", "--output", file)

	assert.Equal(t, exitFailed, got.code)
	assert.Contains(t, got.stderr, "create "+file+": ")
}
