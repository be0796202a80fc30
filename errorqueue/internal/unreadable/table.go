package unreadable

import "encoding/binary"

// Past these limits, the Go client closes its connection when it is handed the message.
const (
	MaxNesting = 32
	MaxEntries = 8192
)

// fixedSizes has the size of each type of value that carries no length.
var fixedSizes = [256]int{'t': 1, 'b': 1, 'B': 1, 's': 2, 'u': 2, 'I': 4, 'i': 4, 'f': 4, 'D': 5, 'l': 8, 'L': 8, 'd': 8, 'T': 8}

// cutEntry splits the first entry off the contents of an encoded table, and reports whether the client can read it.
// Where the entry's end cannot be told, it takes in all that is left.
func cutEntry(table []byte, depth int) (entry, rest []byte, readable bool) {
	rest, readable = skipValue(skipShortString(table), depth)
	return table[:len(table)-len(rest)], rest, readable
}

func skipValue(data []byte, depth int) (rest []byte, readable bool) {
	if len(data) == 0 {
		return nil, false
	}
	kind, data := data[0], data[1:]
	switch kind {
	case 'V':
		return data, true
	case 'S', 'x', 'A', 'F':
		contents, rest, ok := cutLongString(data)
		return rest, ok && (kind == 'S' || kind == 'x' || isReadable(contents, kind == 'F', depth+1))
	}
	size := fixedSizes[kind]
	if size == 0 || size > len(data) {
		return nil, false
	}
	return data[size:], kind != 'L'
}

// isReadable reports whether the client can read the contents of a table or an array.
func isReadable(contents []byte, isTable bool, depth int) bool {
	readable := depth <= MaxNesting
	for count := 1; readable && len(contents) > 0; count++ {
		if isTable {
			contents = skipShortString(contents)
		}
		contents, readable = skipValue(contents, depth)
		readable = readable && count <= MaxEntries
	}
	return readable
}

func skipShortString(data []byte) []byte {
	if len(data) == 0 || int(data[0]) >= len(data) {
		return nil
	}
	return data[1+int(data[0]):]
}

func cutLongString(data []byte) (contents, rest []byte, ok bool) {
	if len(data) < 4 || uint64(binary.BigEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(data))
	return data[4:end], data[end:], true
}
