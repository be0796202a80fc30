package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/spillway/spillway/internal/text"
)

// protobufByNumber is protobuf without its descriptor, as JSON that says each field's wire type:
//
//	{"1": 150, "2": "text", "3": {"1": [7, 8]}, "4": {"bytes": "AP8="}, "5": {"fixed32": 1}, "6": {"fixed64": 1}}
//
// The wire does not tell a string from a nested message. Whichever is shown encodes back to the same bytes.
var protobufByNumber = step{"protobuf, by field number", Codec{Decode: decodeByNumber, Encode: encodeByNumber}}

// wireField has its value in content if it is of BytesType, and else in number.
type wireField struct {
	field   protowire.Number
	kind    protowire.Type
	number  uint64
	content []byte
}

func (f wireField) appendTo(body []byte) []byte {
	body = protowire.AppendTag(body, f.field, f.kind)
	switch f.kind {
	case protowire.VarintType:
		return protowire.AppendVarint(body, f.number)
	case protowire.Fixed32Type:
		return protowire.AppendFixed32(body, uint32(f.number))
	case protowire.Fixed64Type:
		return protowire.AppendFixed64(body, f.number)
	}
	return protowire.AppendBytes(body, f.content)
}

func readWireFields(body []byte) (fields []wireField, err error) {
	for len(body) > 0 {
		var f wireField
		var size int
		if f.field, f.kind, size = protowire.ConsumeTag(body); size < 0 {
			return nil, protowire.ParseError(size)
		}
		switch body = body[size:]; f.kind {
		case protowire.VarintType:
			f.number, size = protowire.ConsumeVarint(body)
		case protowire.Fixed32Type:
			var number uint32
			number, size = protowire.ConsumeFixed32(body)
			f.number = uint64(number)
		case protowire.Fixed64Type:
			f.number, size = protowire.ConsumeFixed64(body)
		case protowire.BytesType:
			f.content, size = protowire.ConsumeBytes(body)
		default:
			return nil, fmt.Errorf("field %d has wire type %d", f.field, f.kind)
		}
		if size < 0 {
			return nil, protowire.ParseError(size)
		}
		fields, body = append(fields, f), body[size:]
	}
	return fields, nil
}

func decodeByNumber(in Input) ([]byte, error) {
	if len(in.Body) > maxStructured {
		return nil, errTooManyBytes
	}
	fields, err := readWireFields(in.Body)
	return appendFieldsJSON(nil, fields, 0), err
}

// appendFieldsJSON writes a run of fields with one number as an array.
func appendFieldsJSON(text []byte, fields []wireField, depth int) []byte {
	text = append(text, '{')
	for i, f := range fields {
		follows, goesOn := i > 0 && fields[i-1].field == f.field, i+1 < len(fields) && fields[i+1].field == f.field
		if i > 0 {
			text = append(text, ',')
		}
		if !follows {
			if text = fmt.Appendf(text, `"%d":`, f.field); goesOn {
				text = append(text, '[')
			}
		}
		if text = f.appendJSON(text, depth); follows && !goesOn {
			text = append(text, ']')
		}
	}
	return append(text, '}')
}

func (f wireField) appendJSON(document []byte, depth int) []byte {
	const maxShownDepth = 12
	switch f.kind {
	case protowire.VarintType:
		return strconv.AppendInt(document, int64(f.number), 10)
	case protowire.Fixed32Type:
		return fmt.Appendf(document, `{"fixed32":%d}`, f.number)
	case protowire.Fixed64Type:
		return fmt.Appendf(document, `{"fixed64":%d}`, f.number)
	}
	var value any = map[string][]byte{"bytes": f.content}
	// A message whose first field is a string starts with a line feed, so only one line is sure to be text.
	isText := text.IsText(f.content)
	if isText {
		value = string(f.content)
	}
	if depth < maxShownDepth && (!isText || bytes.ContainsFunc(f.content, unicode.IsControl)) {
		if nested, err := readWireFields(f.content); err == nil && encodesTo(nested, f.content) {
			return appendFieldsJSON(document, nested, depth+1)
		}
	}
	encoded := bytes.NewBuffer(document)
	encoder := json.NewEncoder(encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // Text and bytes always encode.
	return bytes.TrimSuffix(encoded.Bytes(), []byte("\n"))
}

func encodesTo(fields []wireField, body []byte) bool {
	var encoded []byte
	for _, f := range fields {
		encoded = f.appendTo(encoded)
	}
	return bytes.Equal(encoded, body)
}

func encodeByNumber(_ Input, text []byte) ([]byte, error) {
	edited, err := compact(text)
	if err != nil {
		return nil, err
	}
	if edited[0] != '{' {
		return nil, errors.New("a message is a JSON object")
	}
	entries, err := members(edited)
	if err != nil {
		return nil, err
	}
	return encodeWireFields(entries, 0)
}

func encodeWireFields(entries []member, depth int) (body []byte, err error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	for _, entry := range entries {
		number, err := strconv.ParseInt(entry.key, 10, 32)
		if err != nil || !protowire.Number(number).IsValid() {
			return nil, fmt.Errorf("%.40q is no field number", entry.key)
		}
		values := []member{entry}
		if entry.value[0] == '[' {
			values, _ = members(entry.value) // It is part of valid JSON.
		}
		for _, item := range values {
			f := wireField{field: protowire.Number(number), kind: protowire.BytesType}
			if err := f.setValue(item.value, depth); err != nil {
				return nil, fmt.Errorf("field %d: %w", number, err)
			}
			body = f.appendTo(body)
		}
	}
	return body, nil
}

func (f *wireField) setValue(value []byte, depth int) (err error) {
	switch value[0] {
	case '"':
		var text string
		err = json.Unmarshal(value, &text)
		f.content = []byte(text)
		return err
	case '{':
		entries, _ := members(value) // It is part of valid JSON.
		return f.setObject(entries, depth)
	}
	number, err := strconv.ParseInt(string(value), 10, 64)
	if err != nil {
		return fmt.Errorf("%.40s is not a whole number of 64 bits, a string or an object", value)
	}
	f.kind, f.number = protowire.VarintType, uint64(number)
	return nil
}

func (f *wireField) setObject(entries []member, depth int) (err error) {
	var only member
	if len(entries) == 1 {
		only = entries[0]
	}
	switch only.key {
	case "bytes":
		err = json.Unmarshal(only.value, &f.content)
	case "fixed32":
		f.kind = protowire.Fixed32Type
		f.number, err = strconv.ParseUint(string(only.value), 10, 32)
	case "fixed64":
		f.kind = protowire.Fixed64Type
		f.number, err = strconv.ParseUint(string(only.value), 10, 64)
	default:
		f.content, err = encodeWireFields(entries, depth+1)
	}
	return err
}
