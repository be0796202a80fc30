package header

import (
	"errors"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// maxCount leaves room to add to a count on a 32-bit platform.
const maxCount = math.MaxInt32 / 2

// Count reads a header of any integer type, or a decimal string, as a count.
// Anything else is 0, and a huge count is capped.
func Count(value any) int {
	var count uint64
	switch v := reflect.ValueOf(value); {
	case !v.IsValid():
	case v.CanInt():
		count = uint64(max(v.Int(), 0))
	case v.CanUint():
		count = v.Uint()
	default:
		parsed, err := strconv.ParseUint(strings.TrimSpace(String(value)), 10, 64)
		if err == nil || errors.Is(err, strconv.ErrRange) {
			count = parsed
		}
	}
	return int(min(count, maxCount))
}

// String reads a header that holds text. Anything else is empty.
func String(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case []byte:
		return string(v)
	}
	return ""
}

// Time reads a header that holds a timestamp or RFC 3339 text. Anything else is the zero time.
func Time(value any) time.Time {
	if t, ok := value.(time.Time); ok {
		return t
	}
	t, _ := time.Parse(time.RFC3339Nano, String(value))
	return t
}
