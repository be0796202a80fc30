package errorqueue

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

// fetched is a message as the "get" of RabbitMQ's management API returns it.
type fetched struct {
	Exchange   shortString `json:"exchange"`
	RoutingKey shortString `json:"routing_key"`
	// Properties is an empty array where there are none.
	Properties      json.RawMessage `json:"properties"`
	Payload         string          `json:"payload"`
	PayloadEncoding string          `json:"payload_encoding"`
	PayloadBytes    int             `json:"payload_bytes"`
}

// parseFetched reads a fetched message. The API has lost the headers' types, so every number becomes one of 64 bits.
func parseFetched(line []byte) (amqp.Delivery, error) {
	var f fetched
	if err := json.Unmarshal(line, &f); err != nil {
		return amqp.Delivery{}, explainJSON(err)
	}
	var p struct {
		properties
		Headers map[string]any `json:"headers"`
	}
	if bytes.HasPrefix(f.Properties, []byte("{")) {
		decoder := json.NewDecoder(bytes.NewReader(f.Properties))
		decoder.UseNumber()
		if err := decoder.Decode(&p); err != nil {
			return amqp.Delivery{}, explainJSON(err)
		}
	}
	for name, value := range p.Headers {
		p.Headers[name] = typeTables(value)
	}
	r := record{Exchange: f.Exchange, RoutingKey: f.RoutingKey, Properties: p.properties, Headers: p.Headers, Body: &f.Payload}
	if f.PayloadEncoding == "base64" {
		r.Body, r.BodyBase64 = nil, &f.Payload
	}
	d, err := r.delivery()
	if err == nil && len(d.Body) < f.PayloadBytes {
		return d, fmt.Errorf(`the management API has cut the payload from %d bytes to %d: get it again without "truncate", or correct "payload_bytes"`,
			f.PayloadBytes, len(d.Body))
	}
	deaths, _ := d.Headers[header.Death].([]any)
	for _, entry := range deaths {
		death, _ := entry.(amqp.Table)
		if seconds, isNumber := death["time"].(int64); isNumber {
			death["time"] = time.Unix(seconds, 0)
		}
	}
	return d, err
}

// typeTables writes each object as an export writes a table.
func typeTables(value any) any {
	switch v := value.(type) {
	case []any:
		for i, item := range v {
			v[i] = typeTables(item)
		}
	case map[string]any:
		for name, item := range v {
			v[name] = typeTables(item)
		}
		return map[string]any{"table": v}
	}
	return value
}
