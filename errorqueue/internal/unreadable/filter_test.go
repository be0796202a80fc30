package unreadable

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzTheFilterLeavesOnlyReadableHeadersAndLosesNoByte(f *testing.F) {
	for _, table := range []string{"\x01at\x01", "\x01aL12345678\x01bV", "\x01aA\x00\x00\x00\x01?", "\x01aS\xff\xff\xff\xff", "\xff"} {
		f.Add([]byte(table))
	}
	f.Fuzz(func(t *testing.T, table []byte) {
		start := make([]byte, propertiesAt)
		start[flagsAt] = hasHeaders
		payload := slices.Concat(binary.BigEndian.AppendUint32(start, uint32(len(table))), table)

		rewritten, removed := newFilter(nil).takeOutUnreadable(payload)

		kept, _, ok := cutLongString(rewritten[propertiesAt:])
		require.True(t, ok && isReadable(kept, true, 0))
		if len(removed) > 0 {
			require.Len(t, table, len(kept)-len(markerEntry(0))+len(removed))
		}
	})
}
