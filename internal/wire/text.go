package wire

import (
	"encoding/json"
	"fmt"
	"math/big"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Text returns a header's value as a string: text and bytes as they are, numbers in decimal,
// a time in RFC 3339, and tables and arrays as JSON.
func Text(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp.Decimal:
		divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), divisor).FloatString(int(v.Scale))
	case amqp.Table, []any:
		// JSON has no NaN.
		if encoded, err := json.Marshal(v); err == nil {
			return string(encoded)
		}
	}
	return fmt.Sprint(value)
}
