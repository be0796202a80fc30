package errorqueue

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/errorqueue/internal/unreadable"
)

// shortString is a property or a header's name. AMQP allows any bytes there, and JSON does not.
type shortString string

const binaryPrefix = "base64:"

func (s shortString) String() string {
	if utf8.ValidString(string(s)) && !strings.HasPrefix(string(s), binaryPrefix) {
		return string(s)
	}
	return binaryPrefix + base64.StdEncoding.EncodeToString([]byte(s))
}

func (s shortString) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func (s *shortString) UnmarshalText(text []byte) (err error) {
	value := text
	if encoded, isBinary := strings.CutPrefix(string(text), binaryPrefix); isBinary {
		if value, err = base64.StdEncoding.DecodeString(encoded); err != nil {
			return fmt.Errorf("%.40q: %w", text, err)
		}
	}
	if len(value) > maxShortString {
		return fmt.Errorf("%.40q… has %d bytes, and a name or a property holds %d", text, len(value), maxShortString)
	}
	*s = shortString(value)
	return nil
}

func encodeTable(table amqp.Table) map[string]any {
	encoded := make(map[string]any, len(table))
	for name, value := range table {
		encoded[shortString(name).String()] = encodeValue(value)
	}
	return encoded
}

// encodeValue leaves alone what JSON can hold, and writes the rest as {"type": value}.
// Numbers are quoted, because tools for JSON round large integers.
func encodeValue(value any) any {
	typed := func(name string, value any) any { return map[string]any{name: value} }
	switch v := value.(type) {
	case nil, bool:
		return v
	case string:
		if utf8.ValidString(v) {
			return v
		}
		return typed("string_base64", []byte(v))
	case []byte:
		return typed("bytes", base64.StdEncoding.EncodeToString(v))
	case time.Time:
		return typed("timestamp", strconv.FormatInt(v.Unix(), 10))
	case amqp.Decimal:
		return typed("decimal", fmt.Sprintf("%de-%d", v.Value, v.Scale))
	case amqp.Table:
		return typed("table", encodeTable(v))
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = encodeValue(item)
		}
		return items
	default:
		return typed(fmt.Sprintf("%T", v), fmt.Sprint(v))
	}
}

func decodeTable(encoded map[string]any, depth int) (amqp.Table, error) {
	table := make(amqp.Table, len(encoded))
	for key, value := range encoded {
		var name shortString
		err := name.UnmarshalText([]byte(key))
		if err != nil {
			return nil, err
		}
		if table[string(name)], err = decodeValue(value, depth); err != nil {
			return nil, fmt.Errorf("%q: %w", key, err)
		}
	}
	return table, nil
}

func decodeArray(encoded []any, depth int) (items []any, err error) {
	if err := checkContainer(len(encoded), depth); err != nil {
		return nil, err
	}
	items = make([]any, len(encoded))
	for i, item := range encoded {
		if items[i], err = decodeValue(item, depth); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func checkContainer(entries, depth int) error {
	if entries > unreadable.MaxEntries || depth > unreadable.MaxNesting {
		return fmt.Errorf("a table or an array holds up to %d entries, and nests up to %d deep", unreadable.MaxEntries, unreadable.MaxNesting)
	}
	return nil
}

func decodeValue(encoded any, depth int) (any, error) {
	switch v := encoded.(type) {
	case json.Number:
		if strings.ContainsAny(v.String(), ".eE") {
			return decodeTyped("float64", v, depth)
		}
		return decodeTyped("int64", v, depth)
	case []any:
		return decodeArray(v, depth+1)
	case map[string]any:
		for name, value := range v {
			if len(v) == 1 {
				return decodeTyped(name, value, depth)
			}
		}
		return nil, errUntyped
	}
	return encoded, nil
}

var errUntyped = errors.New(`an object must name one AMQP type, as in {"int32": "7"} or {"table": {"key": "value"}}`)

func decodeTyped(typeName string, encoded any, depth int) (any, error) {
	switch v := encoded.(type) {
	case map[string]any:
		if typeName == "table" {
			if err := checkContainer(len(v), depth+1); err != nil {
				return nil, err
			}
			return decodeTable(v, depth+1)
		}
	case string, json.Number:
		if parse, known := scalarParsers[typeName]; known {
			value, err := parse(fmt.Sprint(v))
			if err != nil {
				return nil, fmt.Errorf("%.40q is not a valid %s", v, typeName)
			}
			return value, nil
		}
	}
	return nil, errUntyped
}

var scalarParsers = map[string]func(string) (any, error){
	"int8":    parseInteger[int8],
	"uint8":   parseInteger[uint8],
	"int16":   parseInteger[int16],
	"uint16":  parseInteger[uint16],
	"int32":   parseInteger[int32],
	"uint32":  parseInteger[uint32],
	"int64":   parseInteger[int64],
	"float32": parseFloat[float32],
	"float64": parseFloat[float64],
	"bytes":   func(text string) (any, error) { return base64.StdEncoding.DecodeString(text) },
	"string_base64": func(text string) (any, error) {
		value, err := base64.StdEncoding.DecodeString(text)
		return string(value), err
	},
	"timestamp": func(text string) (any, error) {
		seconds, err := strconv.ParseInt(text, 10, 64)
		return time.Unix(seconds, 0), err
	},
	"decimal": func(text string) (any, error) {
		digits, places, _ := strings.Cut(text, "e-")
		value, badValue := strconv.ParseInt(digits, 10, 32)
		scale, badScale := strconv.ParseUint(places, 10, 8)
		return amqp.Decimal{Value: int32(value), Scale: uint8(scale)}, errors.Join(badValue, badScale)
	},
}

func parseInteger[T int8 | uint8 | int16 | uint16 | int32 | uint32 | int64](text string) (any, error) {
	value, err := strconv.ParseInt(text, 10, 64)
	if err == nil && int64(T(value)) != value {
		err = strconv.ErrRange
	}
	return T(value), err
}

// parseFloat refuses NaN and the infinities, as the broker would in the middle of an import.
func parseFloat[T float32 | float64](text string) (any, error) {
	value, err := strconv.ParseFloat(text, reflect.TypeFor[T]().Bits())
	if math.IsNaN(value) || math.IsInf(value, 0) {
		err = strconv.ErrRange
	}
	return T(value), err
}
