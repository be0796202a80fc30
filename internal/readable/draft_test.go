package readable_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/readable"
)

func TestADraftThatIsSavedUnchangedIsTheOriginal(t *testing.T) {
	t.Parallel()
	for _, original := range []string{"", "a", "a\n", "a\r\nb", "a\r\nb\r\n", "\ufeffa", `{"a":"<\u00e9>","n":1.0}`, "{ \"a\": 1 }\n"} {
		draft := readable.NewDraft([]byte(original))
		body, err := draft.Body(draft.Text)
		require.NoError(t, err)
		assert.Equal(t, original, string(body))
	}
}

func TestWhatAnEditorAddsToADraftIsTakenOff(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ original, saved, want string }{
		{`{"a":1}`, "\ufeff{\r\n  \"a\": 2\r\n}\r\n", `{"a":2}`},
		{"one\ntwo", "one\r\n2\r\n", "one\n2"},
		{"one", "\xff\xfe2\x00\n\x00", "2"},
		{`{"a": 1}`, "{\"a\": 2}\n", `{"a": 2}`},
	} {
		body, err := readable.NewDraft([]byte(c.original)).Body([]byte(c.saved))
		require.NoError(t, err)
		assert.Equal(t, c.want, string(body))
	}
	_, err := readable.NewDraft([]byte("a")).Body([]byte("Krak\xf3w"))
	assert.ErrorContains(t, err, "save it as UTF-8")
}
