package spool

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatIsWrittenReadsBackFromAnyOffsetAndIsNotOnTheDisk(t *testing.T) {
	t.Parallel()
	f, err := New()
	require.NoError(t, err)
	defer f.Close()
	var written []byte
	for _, repeats := range []int{1, 3, 100} {
		part := bytes.Repeat([]byte("card 4111 "), repeats)
		_, err := f.Write(part)
		require.NoError(t, err)
		written = append(written, part...)
	}

	require.NoError(t, iotest.TestReader(f.Reader(), written))
	onDisk, err := io.ReadAll(f.file)
	require.NoError(t, err)
	assert.Len(t, onDisk, len(written))
	assert.NotContains(t, string(onDisk), "4111")
}
