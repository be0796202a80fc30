package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/header"
)

const misspelt = `{"order":42,"currency":"EUO"}`

// newEditor parks one message, and makes the editor a shell script that gets the file as $1.
// It returns a function that lists the files left behind.
func newEditor(t *testing.T, script string) (o *operator, drafts func() []string) {
	o = newOperator(t, nil)
	o.park(failed(o.work, "no such currency", amqp.Delivery{MessageId: "order-42", Body: []byte(misspelt)}))
	editor, directory := filepath.Join(t.TempDir(), "editor"), t.TempDir()
	require.NoError(t, os.WriteFile(editor, []byte(script), 0o600))
	t.Setenv("VISUAL", "")
	t.Setenv("EDITOR", "sh '"+editor+"'")
	t.Setenv("TMPDIR", directory)
	return o, func() []string {
		files, _ := filepath.Glob(filepath.Join(directory, "spillway-*"))
		return files
	}
}

func substitute(expression string) string {
	return `sed '` + expression + `' "$1" > "$1.new" && mv "$1.new" "$1"`
}

func TestAnEditedMessageIsReplayedAndShowsItsHistoryWhenItFailsAgain(t *testing.T) {
	o, drafts := newEditor(t, substitute("s/EUO/EUR/"))
	o.keyboard = strings.NewReader("y\n")

	got := o.run("replay", "order-42", "--edit", "--by", "support")

	require.Equal(t, exitDone, got.code, got.stderr)
	assert.Contains(t, got.stderr, "-  \"currency\": \"EUO\"\n+  \"currency\": \"EUR\"\n")
	assert.Zero(t, o.Depth(o.errors))
	assert.Empty(t, drafts())
	replayed := o.Take(o.work, 1)[0]
	assert.Equal(t, strings.Replace(misspelt, "EUO", "EUR", 1), string(replayed.Body))

	o.park(failed(o.work, "timeout", replayed))
	assert.Regexp(t, `History\n  Replays +1, edited\n  2026-03-01 12:00:00 UTC  first failed in work: no such currency\n.* UTC  replayed by support, edited\n`,
		o.run("show", "--all").stdout)
	assert.Regexp(t, `"history":{"count":1,"edited":true,"first_failure":{.*"error":"no such currency"},"replays":\[{.*"by":"support"`,
		o.run("list", "--json").stdout)
}

func TestAnEditThatGoesWrongLeavesTheOriginal(t *testing.T) {
	for want, c := range map[string]struct {
		script, flags string
		code, drafts  int
	}{
		"left unchanged":     {"true", "--yes", exitFailed, 0},
		"unchanged or empty": {`: > "$1"`, "--yes", exitFailed, 0},
		"the editor failed":  {substitute("s/EUO/EUR/") + "; exit 1", "--yes", exitFailed, 1},
		"exit status 127":    {"exit 127", "--yes", exitFailed, 0},
		"no such file":       {`rm "$1"`, "--yes", exitFailed, 0},
		"no longer JSON":     {substitute("s/,//"), "--yes", exitFailed, 1},
		"not confirmed":      {substitute("s/,//"), "", exitFailed, 1},
		"no such queue":      {substitute("s/EUO/EUR/"), "--yes --to amq.missing", exitKept, 0},
		"Would replay":       {substitute("s/EUO/EUR/"), "--yes --dry-run", exitDone, 0},
	} {
		t.Run(want, func(t *testing.T) {
			o, drafts := newEditor(t, c.script)
			o.keyboard = strings.NewReader("n\n")

			got := o.run(append([]string{"replay", "order-42", "--edit"}, strings.Fields(c.flags)...)...)

			assert.Equal(t, c.code, got.code)
			assert.Contains(t, got.stdout+got.stderr, want)
			assert.Len(t, drafts(), c.drafts)
			assert.Equal(t, misspelt, string(o.Take(o.errors, 1)[0].Body))
			assert.Zero(t, o.Depth(o.work))
		})
	}
}

func TestTheDiffOfMendedJSONShowsTheBodyThatIsSent(t *testing.T) {
	o, _ := newEditor(t, substitute("s/,}/}/"))
	o.park(failed(o.work, "cannot decode", amqp.Delivery{MessageId: "broken", Body: []byte(`{"order":43,}`)}))

	got := o.run("replay", "broken", "--edit", "--yes")

	assert.Contains(t, got.stderr, "-{\"order\":43,}\n+{\"order\":43}\n")
	assert.Equal(t, `{"order":43}`, string(o.Take(o.work, 1)[0].Body))
}

func TestOnlyOneMessageOfTextCanBeEdited(t *testing.T) {
	o, _ := newEditor(t, "exit 1")
	o.park(amqp.Publishing{MessageId: "binary", Body: []byte{0}})

	for selection, want := range map[string]string{"--all": "2 are selected", "binary": "not text", "--kind=panic": "no such message"} {
		assert.Contains(t, o.run("replay", "--edit", "--yes", selection).stderr, want)
	}
}

func TestAnEditOfWhatTheHandlerHasCommittedIsQuestionedBeforeTheEditorOpens(t *testing.T) {
	o, drafts := newEditor(t, substitute("s/EUO/EUR/"))
	committed := failed(o.work, "cannot publish", amqp.Delivery{MessageId: "committed", Body: []byte(misspelt)})
	committed.Headers[header.Committed] = "true"
	o.park(committed)
	o.keyboard = strings.NewReader("n\n")

	got := o.run("replay", "committed", "--edit")

	assert.Equal(t, exitFailed, got.code)
	assert.Regexp(t, `^Warning: The handler has already committed.*\nEdit it anyway\?`, got.stderr)
	assert.Empty(t, drafts())
	assert.Regexp(t, `^Warning: The handler has already committed`, o.run("replay", "committed", "--edit", "--yes").stderr)
}
