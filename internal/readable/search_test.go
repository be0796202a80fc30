package readable_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/readable"
)

func TestAQueryFindsWhatAPageShows(t *testing.T) {
	t.Parallel()
	const body = `{"order":48136,"name":"M\u00fcller \ud83d\ude00","url":"a\/b","items":[{"sku":"KT 1"}]}`
	for line := range strings.SplitSeq(readable.Body([]byte(body), readable.JSON), "\n") {
		assert.True(t, readable.NewQuery(line).Matches([]byte(body)), line)
	}
	for typed, want := range map[string]bool{
		"MÜLLER": true, "Mu\u0308ller": true, `M\u00fcller`: true, "48136*sku": true, "a/b": true, "kt  1": true,
		"sku*48136": false, "Muller": false, "KT1": false, "4 8136": false,
	} {
		assert.Equal(t, want, readable.NewQuery(typed).Matches([]byte(body)), typed)
	}
}

func TestAHitShowsTheMatchAsItIsWritten(t *testing.T) {
	t.Parallel()
	texts := maps.All(map[string]string{"error": "no\x1b such İd"})
	body := []byte(strings.Repeat("é", 100) + ` "M\u00fcller",  7`)

	assert.Equal(t, readable.Hit{Label: "error", Before: `no\x1b `, Match: "such", After: " İd"}, readable.NewQuery("SUCH").Find(texts, body))
	assert.Equal(t, readable.Hit{Label: "body", Before: "…" + strings.Repeat("é", 19) + ` "`, Match: "Müller", After: `", 7`},
		readable.NewQuery("müller").Find(texts, body))
	assert.Equal(t, "error", readable.NewQuery("*").Find(texts, body).Label)
	assert.Zero(t, readable.NewQuery("other").Find(texts, body))
}

func TestJSONIsIndentedAsTheStandardLibraryDoesHoweverLongItIs(t *testing.T) {
	t.Parallel()
	document := []byte(`[` + strings.Repeat(`{"é\\":[], "b" :{ },"c":[1,"]\""]},`, 5000) + "null]")
	var want bytes.Buffer
	require.NoError(t, json.Indent(&want, document, "", "  "))

	assert.True(t, want.String() == readable.Body(document, readable.FormOf(document)))
}
