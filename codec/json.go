package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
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
// That is a guess if a changed item may have moved, or if one of several equal items was removed.
func pair(originals, edited []string) (indexes []int, isGuess bool) {
	indexes = slices.Repeat([]int{-1}, len(edited))
	isUsed, sameLength := make([]bool, len(originals)), len(originals) == len(edited)
	unused := map[string][]int{}
	for at, text := range originals {
		if sameLength && text == edited[at] {
			indexes[at], isUsed[at] = at, true
		} else {
			unused[text] = append(unused[text], at)
		}
	}
	var changed []int
	isKept := map[string]bool{}
	for i, text := range edited {
		isKept[text] = true
		switch same := unused[text]; {
		case indexes[i] >= 0:
		case len(same) > 0:
			indexes[i], isUsed[same[0]], unused[text] = same[0], true, same[1:]
		default:
			changed = append(changed, i)
		}
	}
	for at := range originals {
		switch {
		case isUsed[at]:
		case len(changed) > 0:
			isGuess = isGuess || !sameLength || changed[0] != at
			indexes[changed[0]], changed = at, changed[1:]
		default:
			isGuess = isGuess || isKept[originals[at]]
		}
	}
	return indexes, isGuess
}
