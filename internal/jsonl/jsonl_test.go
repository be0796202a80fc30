package jsonl_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/jsonl"
)

func TestWhatATerminalWouldActOnIsEscapedAndReadsBack(t *testing.T) {
	t.Parallel()
	const value = "<é>\n\x1b\x7f\u009b\u202e\U000e0041"

	line, err := jsonl.Marshal(value)

	require.NoError(t, err)
	assert.Equal(t, `"<é>\n\u001b\u007f\u009b\u202e\udb40\udc41"`+"\n", string(line))
	var back string
	require.NoError(t, json.Unmarshal(line, &back))
	assert.Equal(t, value, back)
}

func TestALinePastTheLimitIsRefusedWithoutReadingItAll(t *testing.T) {
	t.Parallel()
	const limit = 8192
	file := strings.NewReader(strings.Repeat("a", limit) + "\r\n\n" + strings.Repeat("b", 100*limit))
	lines := jsonl.NewReader(file, limit)

	first, err := lines.Next()
	require.NoError(t, err)
	assert.Len(t, first, limit)

	_, err = lines.Next()
	require.EqualError(t, err, "longer than the limit of 8192 bytes")
	assert.Equal(t, 3, lines.Number)
	assert.Greater(t, file.Len(), 90*limit)
}

func TestARecordMayBeIndentedOverSeveralLines(t *testing.T) {
	t.Parallel()
	const indented = "{\n  \"a\": \"}\\\"\",\n  \"b\": [\n\n  ]\n}"
	records := jsonl.NewReader(strings.NewReader(indented+"\n\n{}"), 100)

	first, err := records.Next()
	require.NoError(t, err)
	assert.Equal(t, indented, string(first))

	_, err = records.Next()
	require.NoError(t, err)
	assert.Equal(t, 8, records.Number)
}

func TestAHugeArrayIsRefusedWithoutReadingItAll(t *testing.T) {
	t.Parallel()
	for start, want := range map[string]string{"[": "a JSON array", `{"headers":{"h":[`: "more than the limit"} {
		file := strings.NewReader(start + strings.Repeat("0,", 2<<20))

		_, err := jsonl.NewReader(file, 256<<20).Next()

		require.ErrorContains(t, err, want)
		assert.Greater(t, file.Len(), 3<<20)
	}
}
