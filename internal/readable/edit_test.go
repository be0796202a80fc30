package readable_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/codec"
	"github.com/spillway/spillway/internal/readable"
)

func edit(t *testing.T, body, old, replacement string) readable.Edit {
	editor, err := readable.NewEditor(codec.Body{Text: []byte(body)}, "")
	require.NoError(t, err)
	edited, err := editor.Edit(bytes.Replace(editor.Text, []byte(old), []byte(replacement), 1))
	require.NoError(t, err)
	return edited
}

func TestAnEditThatLeavesJSONBrokenSaysWhere(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, edit(t, `[{"a":1},]`, "1", "2").BrokenJSON, "line 1, column 10")
	assert.ErrorContains(t, edit(t, "\ufeff{\"é\":1,}", "1", "2").BrokenJSON, "line 1, column 8")
	assert.ErrorContains(t, edit(t, `{"a":1}`, "1", "x").BrokenJSON, "line 2, column 8")
	assert.NoError(t, edit(t, `[{"a":1},]`, ",", "").BrokenJSON)
	assert.NoError(t, edit(t, "[warning] it is 1", "1", "2").BrokenJSON)
}

func TestAnEditKeepsAByteOrderMarkUnlessItRemovesIt(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "\ufeff[2]", string(edit(t, "\ufeff[1]", "1", "2").Body))
	assert.Equal(t, "[1]", string(edit(t, "\ufeff[1]", "\ufeff", "").Body))
}

func TestTheDiffOfALongLineMarksOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	filler := strings.Repeat(`"a":"b",`, 640)
	diff := edit(t, "{"+filler+","+filler+`"z":1}`, ",,", ",").Diff

	require.Len(t, diff, 2)
	var shown, changed string
	for _, part := range slices.Concat(diff[0].Parts, diff[1].Parts) {
		if shown += part.Text; part.IsChanged {
			changed += part.Text
		}
	}
	assert.Equal(t, ",", changed)
	assert.Less(t, len(shown), 400)
}
