package sqlstore

import (
	"maps"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Metadata is a message's metadata as JSON. It is a stored format.
type Metadata []Entry

// Entry holds its texts as bytes, because JSON would replace invalid UTF-8 in a string.
type Entry struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

// MetadataOf returns the entries in the order of their keys.
func MetadataOf(metadata message.Metadata) (stored Metadata) {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		stored = append(stored, Entry{Key: []byte(key), Value: []byte(metadata[key])})
	}
	return stored
}

// CopyTo sets every entry on msg.
func (m Metadata) CopyTo(msg *message.Message) {
	for _, entry := range m {
		msg.Metadata.Set(string(entry.Key), string(entry.Value))
	}
}

// Label is a name as people see it in a table and the log: in ASCII, which every character set can store, and cut to fit.
func Label(name string) string {
	const columnSize = 255
	quoted := strconv.QuoteToASCII(name[:min(len(name), columnSize)])
	escaped := quoted[1 : len(quoted)-1]
	return escaped[:min(len(escaped), columnSize)]
}
