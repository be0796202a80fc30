package errorqueue

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/text"
)

const (
	exportVersion = 1
	// maxLine has room for a body of 128 MiB, the most that a broker takes by default.
	maxLine = 256 << 20
)

// record is a line of an export. Files outlive the release that wrote them: any change is a new version.
type record struct {
	Version int `json:"version"`
	// ID is for people and scripts. An import derives it again.
	ID         string         `json:"id,omitempty"`
	Exchange   shortString    `json:"exchange"`
	RoutingKey shortString    `json:"routing_key"`
	Properties properties     `json:"properties"`
	Headers    map[string]any `json:"headers"`
	Body       *string        `json:"body,omitempty"`
	BodyBase64 *string        `json:"body_base64,omitempty"`
}

type properties struct {
	ContentType     shortString `json:"content_type,omitempty"`
	ContentEncoding shortString `json:"content_encoding,omitempty"`
	DeliveryMode    uint8       `json:"delivery_mode,omitempty"`
	Priority        uint8       `json:"priority,omitempty"`
	CorrelationID   shortString `json:"correlation_id,omitempty"`
	ReplyTo         shortString `json:"reply_to,omitempty"`
	Expiration      shortString `json:"expiration,omitempty"`
	MessageID       shortString `json:"message_id,omitempty"`
	Timestamp       *int64      `json:"timestamp,omitempty"`
	Type            shortString `json:"type,omitempty"`
	UserID          shortString `json:"user_id,omitempty"`
	AppID           shortString `json:"app_id,omitempty"`
}

func newRecord(msg Message) record {
	d := msg.Delivery
	r := record{
		Version:    exportVersion,
		ID:         msg.ID,
		Exchange:   shortString(d.Exchange),
		RoutingKey: shortString(d.RoutingKey),
		Headers:    encodeTable(d.Headers),
		Properties: properties{
			ContentType:     shortString(d.ContentType),
			ContentEncoding: shortString(d.ContentEncoding),
			DeliveryMode:    d.DeliveryMode,
			Priority:        d.Priority,
			CorrelationID:   shortString(d.CorrelationId),
			ReplyTo:         shortString(d.ReplyTo),
			Expiration:      shortString(d.Expiration),
			MessageID:       shortString(d.MessageId),
			Type:            shortString(d.Type),
			UserID:          shortString(d.UserId),
			AppID:           shortString(d.AppId),
		},
	}
	if !d.Timestamp.IsZero() {
		seconds := d.Timestamp.Unix()
		r.Properties.Timestamp = &seconds
	}
	if body := string(d.Body); text.IsText(d.Body) {
		r.Body = &body
	} else {
		body = base64.StdEncoding.EncodeToString(d.Body)
		r.BodyBase64 = &body
	}
	return r
}

func parseRecord(line []byte) (amqp.Delivery, error) {
	// The version comes first: a later one may have fields that this one would call wrong.
	var versioned struct {
		Version int `json:"version"`
		// PayloadEncoding marks a message from the management API.
		PayloadEncoding string `json:"payload_encoding"`
	}
	if err := json.Unmarshal(line, &versioned); err != nil {
		return amqp.Delivery{}, explainJSON(err)
	}
	switch versioned.Version {
	case exportVersion:
	case 0:
		if versioned.PayloadEncoding != "" {
			return parseFetched(line)
		}
		return amqp.Delivery{}, fmt.Errorf(`not an export: it lacks "version": %d`, exportVersion)
	default:
		return amqp.Delivery{}, fmt.Errorf("the format is version %d, and this release reads version %d", versioned.Version, exportVersion)
	}

	var r record
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	if err := decoder.Decode(&r); err != nil {
		return amqp.Delivery{}, explainJSON(err)
	}
	return r.delivery()
}

func explainJSON(err error) error {
	var syntax *json.SyntaxError
	var mismatch *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax):
		return fmt.Errorf("%w, at byte %d (each message is one JSON object on one line, or indented over lines of its own)", err, syntax.Offset)
	case errors.As(err, &mismatch) && mismatch.Field == "":
		return fmt.Errorf("a JSON %s, where each message is one JSON object", mismatch.Value)
	case errors.As(err, &mismatch):
		return fmt.Errorf("%q cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	return err
}

func (r record) delivery() (d amqp.Delivery, err error) {
	p := r.Properties
	d = amqp.Delivery{
		Exchange:        string(r.Exchange),
		RoutingKey:      string(r.RoutingKey),
		ContentType:     string(p.ContentType),
		ContentEncoding: string(p.ContentEncoding),
		DeliveryMode:    p.DeliveryMode,
		Priority:        p.Priority,
		CorrelationId:   string(p.CorrelationID),
		ReplyTo:         string(p.ReplyTo),
		Expiration:      string(p.Expiration),
		MessageId:       string(p.MessageID),
		Type:            string(p.Type),
		UserId:          string(p.UserID),
		AppId:           string(p.AppID),
	}
	if p.Timestamp != nil {
		d.Timestamp = time.Unix(*p.Timestamp, 0)
	}
	if d.Headers, err = decodeTable(r.Headers, 0); err != nil {
		return d, fmt.Errorf("header %w", err)
	}
	switch {
	case (r.Body == nil) == (r.BodyBase64 == nil):
		return d, errors.New(`a message needs either "body" or "body_base64"`)
	case r.Body != nil:
		d.Body = []byte(*r.Body)
	default:
		if d.Body, err = base64.StdEncoding.DecodeString(*r.BodyBase64); err != nil {
			return d, fmt.Errorf(`"body_base64": %w`, err)
		}
	}
	return d, nil
}
