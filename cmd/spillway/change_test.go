package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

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
	assert.Equal(t, result{stdout: "Replayed 3 messages.\n"}, o.run("replay", "--limit", "3", "--yes"))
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
	assert.Equal(t, result{stdout: "Replayed 2 messages to work.\n"}, o.run("replay", "--all", "--yes", "--to", o.work))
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
