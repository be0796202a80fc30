package errorqueue

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/jsonl"
)

func FuzzWhatIsImportedCanBePublishedAndExportedAgain(f *testing.F) {
	file, err := os.ReadFile("testdata/export-v1.jsonl")
	require.NoError(f, err)
	for line := range bytes.Lines(file) {
		f.Add(line)
	}
	f.Add([]byte(`{"version":1,"body":"","headers":{"a":[1,2.5,{"float64":"1e9"},{"table":{}}]}}`))

	f.Fuzz(func(t *testing.T, file []byte) {
		line, err := jsonl.NewReader(bytes.NewReader(file), maxLine).Next()
		if err != nil {
			return
		}
		export := func(line []byte) ([]byte, error) {
			d, err := parseRecord(line)
			if err != nil {
				return nil, err
			}
			require.NoError(t, d.Headers.Validate())
			return jsonl.Marshal(newRecord(readMessage(d)))
		}
		first, err := export(line)
		if err != nil {
			return
		}
		second, err := export(first)
		require.NoError(t, err)
		require.Equal(t, string(first), string(second))
	})
}
