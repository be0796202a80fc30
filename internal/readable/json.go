package readable

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxIndented is the deepest JSON that is indented. Indentation grows with the square of the depth.
const maxIndented = 32

// nextToken cuts a string, or else one byte, from the start of a JSON document.
func nextToken(document []byte) (token, rest []byte) {
	end := 1
	if document[0] == '"' {
		for ; end < len(document) && document[end] != '"'; end++ {
			if document[end] == '\\' {
				end++
			}
		}
		end = min(end+1, len(document))
	}
	return document[:end], document[end:]
}

func nesting(document []byte) (deepest int) {
	for depth := 0; len(document) > 0; deepest = max(deepest, depth) {
		var token []byte
		switch token, document = nextToken(document); token[0] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
	}
	return deepest
}

// indentJSON is json.Indent for a valid document, without a buffer for all of it, and with escaped letters as letters.
func indentJSON(w io.Writer, document []byte) {
	lineStart, space := []byte("\n"+strings.Repeat("  ", maxIndented)), []byte(" ")
	var depth int
	for previous := byte(0); len(document) > 0; {
		var token []byte
		if token, document = nextToken(document); token[0] <= ' ' {
			continue
		}
		opened, closes := previous == '{' || previous == '[', token[0] == '}' || token[0] == ']'
		if opened {
			depth++
		}
		if closes {
			depth--
		}
		if opened != closes || previous == ',' {
			_, _ = w.Write(lineStart[:1+2*depth])
		} else if previous == ':' {
			_, _ = w.Write(space)
		}
		writeUnescaped(w, token)
		previous = token[0]
	}
}

// jsonEscape matches an escape at the start of a text, and takes a surrogate pair as one.
var jsonEscape = regexp.MustCompile(`^(?i:\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4}|\\.?)`)

// writeUnescaped writes JSON with the characters that needed no escape, such as that of \u00fc, as themselves.
func writeUnescaped(w io.Writer, document []byte) {
	const longestEscape = len(`\ud83d\ude00`)
	for at := bytes.IndexByte(document, '\\'); at >= 0; at = bytes.IndexByte(document, '\\') {
		// JSON inside a JSON string is full of escapes that stay as they are.
		if at+1 < len(document) && strings.IndexByte(`"\nrt`, document[at+1]) >= 0 {
			_, _ = w.Write(document[:at+2])
			document = document[at+2:]
			continue
		}
		_, _ = w.Write(document[:at])
		escape := jsonEscape.Find(document[at:min(at+longestEscape, len(document))])
		document = document[at+len(escape):]
		var letter string
		_ = json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &letter) // What is no escape stays as it is.
		if r, _ := utf8.DecodeRuneInString(letter); unicode.IsGraphic(r) && r != '"' && r != '\\' && r != utf8.RuneError {
			escape = []byte(letter)
		}
		_, _ = w.Write(escape)
	}
	_, _ = w.Write(document)
}

// checkJSON says where a document stops being JSON, if it does.
func checkJSON(document []byte) error {
	err := json.Unmarshal(document, new(json.RawMessage))
	syntax := new(json.SyntaxError)
	if !errors.As(err, &syntax) {
		return err
	}
	before := document[:max(syntax.Offset-1, 0)]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Errorf("line %d, column %d: %w", 1+bytes.Count(before, lf), 1+utf8.RuneCount(line), err)
}
