// Package unreadable lets the Go client receive messages whose headers it cannot decode.
//
// The client drops its connection when it meets a header of type L, a table or an array past its limits, or
// headers that outgrew a frame. One such message would hide all that is behind it. So a filter on the
// connection takes those headers out before the client sees them, and passes their bytes on at the start of
// the body. [Restore] then puts them in one header of text. The message in the broker is not changed.
package unreadable

import (
	"crypto/rand"
	"encoding/base64"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

// Header holds, in base64, the entries of an AMQP field table that the client could not read.
const Header = "spillway-unreadable-headers"

// marker is the header in which the filter says how many bytes it has put before the body. No publisher can guess it.
var marker = rand.Text()

// Restore gives a delivery that came through the filter its own body, and Header if any were taken out.
func Restore(d amqp.Delivery) amqp.Delivery {
	if size, marked := d.Headers[marker].(int32); marked {
		delete(d.Headers, marker)
		d.Headers[Header] = base64.StdEncoding.EncodeToString(append(entries(d.Headers), d.Body[:size]...))
		d.Body = d.Body[size:]
	}
	return d
}

// Names returns the names of the headers that Header holds.
func Names(headers amqp.Table) (names []string) {
	for rest := entries(headers); len(rest) > 0; {
		var entry []byte
		entry, rest, _ = cutEntry(rest, 0)
		names = append(names, string(entry[1:min(1+int(entry[0]), len(entry))]))
	}
	return names
}

func entries(headers amqp.Table) []byte {
	decoded, err := base64.StdEncoding.DecodeString(header.String(headers[Header]))
	if err != nil {
		return nil
	}
	return decoded
}
