package codec

import (
	"bytes"
	"encoding/json"
	"errors"
)

const (
	// maxStructured bounds a body that is turned into JSON, which can take a hundred times the body's memory.
	maxStructured = 1 << 20
	// maxDepth bounds the recursion over nested values.
	maxDepth = 100
)

var (
	errTooManyBytes = errors.New("it is larger than the limit of 1 MiB")
	errTooDeep      = errors.New("it nests deeper than the limit of 100")
)

// member is a part of a JSON object, or with no key, of an array.
type member struct {
	key   string
	value json.RawMessage
}

// members returns the parts of a compact JSON object or array, in order and with any repeated keys.
func members(container []byte) (parts []member, err error) {
	decoder := json.NewDecoder(bytes.NewReader(container))
	opening, err := decoder.Token()
	for err == nil && decoder.More() {
		var part member
		if opening == json.Delim('{') {
			key, _ := decoder.Token() // An error shows again at the value.
			part.key, _ = key.(string)
		}
		err = decoder.Decode(&part.value)
		parts = append(parts, part)
	}
	return parts, err
}

func compact(document []byte) ([]byte, error) {
	var compacted bytes.Buffer
	err := json.Compact(&compacted, document)
	return compacted.Bytes(), err
}

// pair finds, for each item of an edited list, the index of the original item that it stands for, or -1.
// Unchanged items are known by their text, and changed ones are paired in order.
// That order is a guess if items were also added or removed.
func pair(originals, edited []string) (indexes []int, isGuess bool) {
	unused := map[string][]int{}
	for i, text := range originals {
		unused[text] = append(unused[text], i)
	}
	isUsed := make([]bool, len(originals))
	indexes = make([]int, len(edited))
	var changed []int
	for i, text := range edited {
		if same := unused[text]; len(same) > 0 {
			indexes[i], isUsed[same[0]], unused[text] = same[0], true, same[1:]
		} else {
			indexes[i], changed = -1, append(changed, i)
		}
	}
	var left int
	for i := range originals {
		if isUsed[i] {
			continue
		}
		if left < len(changed) {
			indexes[changed[left]] = i
		}
		left++
	}
	return indexes, left > 0 && len(changed) > 0 && left != len(changed)
}
