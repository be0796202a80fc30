package jsonl

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxValues bounds the values in one record. Decoding takes many times the memory of a small value's text.
const maxValues = 1 << 18

var errArray = errors.New(`a JSON array, such as the management API returns, where each message must be a JSON object of its own: pipe it through jq -c '.[]'`)

// Reader reads records. A record is a line that is not blank, and as many more as it takes to close its brackets.
type Reader struct {
	// Number is that of the first line of the record that Next last returned or failed on, from 1.
	Number int

	source *bufio.Reader
	limit  int
	// lines counts those that have been begun.
	lines int
}

// NewReader returns a Reader that refuses a record of more than limit bytes.
func NewReader(r io.Reader, limit int) *Reader {
	return &Reader{source: bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop))), limit: limit}
}

// Next returns the next record, or io.EOF.
func (r *Reader) Next() (record []byte, err error) {
	for len(record) == 0 && err == nil {
		r.Number = r.lines + 1
		record, err = r.readRecord()
	}
	return record, err
}

// A json.Decoder could not name lines, and would read a record of any size.
func (r *Reader) readRecord() ([]byte, error) {
	var record bytes.Buffer
	var shape shape
	for midLine, first := false, true; first || midLine || shape.isOpen(); first = false {
		part, isPrefix, err := r.source.ReadLine()
		if errors.Is(err, io.EOF) && !first {
			break
		} else if err != nil {
			return nil, err
		}
		if !midLine {
			r.lines++
		}
		if !midLine && !first {
			record.WriteByte('\n')
		}
		if record.Len()+len(part) > r.limit {
			return nil, fmt.Errorf("longer than the limit of %d bytes", r.limit)
		}
		if err := shape.follow(part); err != nil {
			return nil, err
		}
		record.Write(part)
		midLine = isPrefix
	}
	// encoding/json would replace such bytes without a word.
	if !utf8.Valid(record.Bytes()) {
		return nil, errors.New("not valid UTF-8: save the file as UTF-8")
	}
	return bytes.TrimSpace(record.Bytes()), nil
}

// shape follows the strings and brackets of a record. Whether it is valid JSON is left to the caller.
type shape struct {
	inString, escaped bool
	depth, values     int
}

// isOpen reports whether the record goes on after the end of a line, which a string cannot.
func (s *shape) isOpen() bool { return s.depth > 0 && !s.inString }

func (s *shape) follow(text []byte) error {
	for _, c := range text {
		switch {
		case s.escaped:
			s.escaped = false
		case c == '"':
			s.inString = !s.inString
		case s.inString:
			s.escaped = c == '\\'
		case c == '[' && s.values == 0:
			return errArray
		case c == '[', c == '{':
			s.depth++
			s.values++
		case c == ']', c == '}':
			s.depth--
		case c == ',':
			s.values++
		}
	}
	if s.values > maxValues {
		return fmt.Errorf("more than the limit of %d values", maxValues)
	}
	return nil
}
