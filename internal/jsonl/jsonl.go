// Package jsonl writes JSON Lines that are safe in a terminal, and reads them however an editor saved them.
package jsonl

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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

// Reader reads the lines that are not blank.
type Reader struct {
	// Number is that of the line that Next last returned or failed on, from 1.
	Number int

	lines *bufio.Reader
	limit int
}

// NewReader returns a Reader that refuses a line of more than limit bytes.
func NewReader(r io.Reader, limit int) *Reader {
	return &Reader{lines: bufio.NewReader(transform.NewReader(r, encoding.BOMOverride(transform.Nop))), limit: limit}
}

// Next returns the next line, or io.EOF.
func (r *Reader) Next() (line []byte, err error) {
	for len(line) == 0 && err == nil {
		r.Number++
		line, err = r.readLine()
	}
	return line, err
}

// A bufio.Scanner would search a long line again after every read.
func (r *Reader) readLine() ([]byte, error) {
	var parts [][]byte
	var size int
	for more := true; more; {
		part, isPrefix, err := r.lines.ReadLine()
		if err != nil && (size == 0 || !errors.Is(err, io.EOF)) {
			return nil, err
		}
		if size += len(part); size > r.limit {
			return nil, fmt.Errorf("longer than the limit of %d bytes", r.limit)
		}
		parts, more = append(parts, bytes.Clone(part)), isPrefix
	}
	line := bytes.Join(parts, nil)
	// encoding/json would replace such bytes without a word.
	if !utf8.Valid(line) {
		return nil, errors.New("not valid UTF-8: save the file as UTF-8")
	}
	return bytes.TrimSpace(line), nil
}
