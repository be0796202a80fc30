// Package jsonl writes JSON Lines that are safe in a terminal, and reads them however an editor or jq saved them.
package jsonl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Marshal returns value as a line of JSON. Unlike encoding/json, it escapes every
// character that a terminal may act on, and leaves < > & readable.
func Marshal(value any) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	line := make([]byte, 0, encoded.Len())
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			line = utf8.AppendRune(line, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	return line, nil
}
