package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/tinylib/msgp/msgp"
)

var messagePack = step{"MessagePack", Codec{Decode: decodeMessagePack, Encode: encodeMessagePack}}

func decodeMessagePack(in Input) ([]byte, error) {
	if len(in.Body) > maxStructured {
		return nil, errTooManyBytes
	}
	if rest, err := msgp.Skip(in.Body); err != nil {
		return nil, err
	} else if len(rest) > 0 {
		return nil, fmt.Errorf("%d bytes follow its first value", len(rest))
	}
	var text bytes.Buffer
	_, err := msgp.UnmarshalAsJSON(&text, in.Body)
	return text.Bytes(), err
}

// encodeMessagePack follows the original, because JSON does not tell bytes or a time from a string, nor a float from an integer.
// What was not edited keeps its bytes, and what was edited keeps its type.
func encodeMessagePack(original Input, text []byte) ([]byte, error) {
	edited, err := compact(text)
	if err != nil {
		return nil, err
	}
	return appendPacked(nil, original.Body, edited, 0)
}

// appendPacked encodes the edited value. The original value is nil for one that was added.
func appendPacked(body, original, edited []byte, depth int) ([]byte, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	if original != nil && packedAsJSON(original) == string(edited) {
		return append(body, original...), nil
	}
	was := msgp.NextType(original)
	if was == msgp.ExtensionType {
		return nil, errors.New("a value of an extension type can be removed, but not changed")
	}
	switch edited[0] {
	case '{':
		return appendPackedMap(body, original, edited, depth)
	case '[':
		return appendPackedArray(body, original, edited, depth)
	case '"':
		return appendPackedString(body, was, edited)
	case 't', 'f':
		return msgp.AppendBool(body, edited[0] == 't'), nil
	case 'n':
		return msgp.AppendNil(body), nil
	}
	return appendPackedNumber(body, was, string(edited))
}

func appendPackedMap(body, original, edited []byte, depth int) ([]byte, error) {
	entries, err := members(edited)
	if err != nil {
		return nil, err
	}
	type entry struct{ key, value []byte }
	originals := map[string]entry{}
	size, rest, _ := msgp.ReadMapHeaderBytes(original) // Anything but a map has no entries.
	for range size {
		var e entry
		e.key, rest = cutPacked(rest)
		e.value, rest = cutPacked(rest)
		// A number that is a key is quoted in JSON.
		name := packedAsJSON(e.key)
		_ = json.Unmarshal([]byte(name), &name)
		originals[name] = e
	}

	// A value whose key was renamed is known by its text.
	removed, byText := maps.Clone(originals), map[string][]byte{}
	for _, e := range entries {
		delete(removed, e.key)
	}
	for _, name := range slices.Sorted(maps.Keys(removed)) {
		byText[packedAsJSON(removed[name].value)] = removed[name].value
	}

	body = msgp.AppendMapHeader(body, uint32(len(entries)))
	for _, e := range entries {
		before, existed := originals[e.key]
		if body = append(body, before.key...); !existed {
			body, before.value = msgp.AppendString(body, e.key), byText[string(e.value)]
		}
		if body, err = appendPacked(body, before.value, e.value, depth+1); err != nil {
			return nil, fmt.Errorf("%.40q: %w", e.key, err)
		}
	}
	return body, nil
}

func appendPackedArray(body, original, edited []byte, depth int) ([]byte, error) {
	items, err := members(edited)
	if err != nil {
		return nil, err
	}
	size, rest, _ := msgp.ReadArrayHeaderBytes(original) // Anything but an array has no items.
	originals, before, after := make([][]byte, size), make([]string, size), make([]string, len(items))
	for i := range originals {
		originals[i], rest = cutPacked(rest)
		before[i] = packedAsJSON(originals[i])
	}
	for i, item := range items {
		after[i] = string(item.value)
	}

	body = msgp.AppendArrayHeader(body, uint32(len(items)))
	indexes, _ := pair(before, after)
	for i, at := range indexes {
		var was []byte
		if at >= 0 {
			was = originals[at]
		}
		if body, err = appendPacked(body, was, items[i].value, depth+1); err != nil {
			return nil, err
		}
	}
	return body, nil
}

func appendPackedString(body []byte, was msgp.Type, edited []byte) ([]byte, error) {
	switch was {
	case msgp.BinType:
		var value []byte
		err := json.Unmarshal(edited, &value)
		return msgp.AppendBytes(body, value), err
	case msgp.TimeType:
		var value time.Time
		err := json.Unmarshal(edited, &value)
		return msgp.AppendTimeExt(body, value), err
	}
	var value string
	err := json.Unmarshal(edited, &value)
	return msgp.AppendString(body, value), err
}

func appendPackedNumber(body []byte, was msgp.Type, edited string) ([]byte, error) {
	if was != msgp.Float32Type && was != msgp.Float64Type {
		if value, err := strconv.ParseUint(edited, 10, 64); err == nil {
			return msgp.AppendUint64(body, value), nil
		}
		return msgp.AppendJSONNumber(body, json.Number(edited))
	}
	value, err := strconv.ParseFloat(edited, 64)
	if was == msgp.Float32Type {
		return msgp.AppendFloat32(body, float32(value)), err
	}
	return msgp.AppendFloat64(body, value), err
}

// cutPacked and packedAsJSON take parts of a body that has been decoded whole, so neither can fail.
func cutPacked(values []byte) (first, rest []byte) {
	rest, _ = msgp.Skip(values)
	return values[:len(values)-len(rest)], rest
}

func packedAsJSON(value []byte) string {
	var text bytes.Buffer
	_, _ = msgp.UnmarshalAsJSON(&text, value)
	return text.String()
}
