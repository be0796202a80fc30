// Package codec turns a message's body into text that a person can read, search and edit, and an edit back into a body.
// The spillway command and the console read every body through it.
//
// It goes by what a message declares, and guesses nothing. The content encoding can be gzip, deflate or zstd.
// The content type can be MessagePack or protobuf, which are shown as JSON, or any text with a charset.
package codec

import (
	"cmp"
	"errors"
	"fmt"
	"mime"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
)

// Codec reads and writes one content type. Its functions may be called from several goroutines at once.
type Codec struct {
	// Decode returns the body as UTF-8 text. JSON is then indented for reading, and checked after an edit.
	Decode func(Input) (text []byte, err error)
	// Encode returns the body for an edited text. Without Encode, such bodies cannot be edited.
	Encode func(original Input, text []byte) (body []byte, err error)
}

// Input is a message as a Codec sees it.
type Input struct {
	// Body is unpacked already. A Codec must not change it.
	Body []byte
	// Type is Watermill's "name" header, or else the type property.
	Type string
	// Header returns a header's value as text, or "" if there is no such header.
	Header func(name string) string
}

// Config adds to what messages declare.
type Config struct {
	// Format is that of a message that declares none: "protobuf", "msgpack" or a content type, a compression
	// such as "gzip", or both, as in "gzip,protobuf".
	Format string
	// ProtoDescriptor is a FileDescriptorSet, from "protoc --include_imports --descriptor_set_out". It gives protobuf
	// fields their names. A message with no content type is protobuf if its Input.Type is in the descriptor.
	ProtoDescriptor []byte
	// Codecs holds more codecs by media type, such as "application/avro". They outrank the package's own.
	Codecs map[string]Codec
}

// Set is the codecs in use, and is safe for concurrent use. A nil Set is that of the zero Config.
type Set struct {
	// encoding and contentType stand in for a message's own.
	encoding, contentType string
	protoTypes            *protoTypes
	custom                map[string]Codec
}

// New checks the config, and returns its Set.
func New(config Config) (_ *Set, err error) {
	s := &Set{custom: map[string]Codec{}}
	for name, codec := range config.Codecs {
		if codec.Decode == nil {
			return nil, fmt.Errorf("the codec for %q has no Decode function", name)
		}
		s.custom[strings.ToLower(name)] = codec
	}
	if config.ProtoDescriptor != nil {
		if s.protoTypes, err = readDescriptor(config.ProtoDescriptor); err != nil {
			return nil, err
		}
	}
	for name := range strings.SplitSeq(strings.ToLower(config.Format), ",") {
		name = strings.TrimSpace(name)
		_, isCompression := compressions[name]
		switch {
		case name == "":
		case isCompression && s.encoding == "":
			s.encoding = name
		case slices.Contains([]string{"protobuf", "msgpack", "json"}, name) && s.contentType == "":
			s.contentType = "application/" + name
		case strings.Contains(name, "/") && s.contentType == "":
			s.contentType = name
		default:
			return nil, fmt.Errorf("%.60q is no format: name protobuf, msgpack or a content type, and gzip, deflate or zstd, each at most once", config.Format)
		}
	}
	return s, nil
}

// Body is a decoded body.
type Body struct {
	// Text is the body after all the Steps. If there are none, it is the body as it is, which may be binary.
	Text []byte
	// Steps names what was undone, in order, such as "gzip" and then "protobuf".
	Steps []string
	// Err says why the body is not decoded as the message declares. Text is then the body as it is.
	Err error

	encoders []func([]byte) ([]byte, error)
}

// step undoes one layer of a body.
type step struct {
	name string
	Codec
}

// Decode returns d's body as text, as far as d or the Config say how.
// It unpacks up to 16 MiB, and reads up to 1 MiB of MessagePack or protobuf.
func (s *Set) Decode(d amqp.Delivery) Body {
	in := Input{
		Body:   d.Body,
		Type:   cmp.Or(header.String(d.Headers["name"]), d.Type),
		Header: func(name string) string { return wire.Text(d.Headers[name]) },
	}
	steps, err := cmp.Or(s, new(Set)).plan(d, in.Type)
	if err != nil || len(d.Body) == 0 {
		return Body{Text: d.Body, Err: err}
	}
	var body Body
	for _, step := range steps {
		before := in
		if in.Body, err = guarded(func() ([]byte, error) { return step.Decode(before) }); err != nil {
			return Body{Text: d.Body, Err: fmt.Errorf("it cannot be read as %s: %w", step.name, err)}
		}
		body.Steps = append(body.Steps, step.name)
		body.encoders = append(body.encoders, func(text []byte) ([]byte, error) { return step.encode(before, text) })
	}
	body.Text = in.Body
	return body
}

// Encode returns the body that has text in place of Text, in the original's format.
func (b Body) Encode(text []byte) (_ []byte, err error) {
	for _, encode := range slices.Backward(b.encoders) {
		if text, err = encode(text); err != nil {
			return nil, err
		}
	}
	return text, nil
}

func (s step) encode(original Input, text []byte) ([]byte, error) {
	if s.Encode == nil {
		return nil, fmt.Errorf("the codec for %s only reads", s.name)
	}
	body, err := guarded(func() ([]byte, error) { return s.Encode(original, text) })
	if err != nil {
		return nil, fmt.Errorf("it cannot be written as %s: %w", s.name, err)
	}
	return body, nil
}

// guarded keeps one body from ending the process. A panic's value may quote the body, so it is left out.
func guarded(convert func() ([]byte, error)) (converted []byte, err error) {
	if guard.Catch(func() error { converted, err = convert(); return nil }) != nil {
		return nil, errors.New("the codec panicked")
	}
	return converted, err
}

// plan returns the steps from d's body to text.
func (s *Set) plan(d amqp.Delivery, typeName string) (steps []step, err error) {
	steps, charset, err := parseEncoding(d.ContentEncoding)
	if err != nil {
		return nil, err
	}
	if d.ContentEncoding == "" && s.encoding != "" {
		steps = []step{{s.encoding, compressions[s.encoding]}}
	}
	// A content type that does not parse declares nothing.
	mediaType, parameters, _ := mime.ParseMediaType(d.ContentType)
	if mediaType == "application/octet-stream" || mediaType == "" {
		mediaType, parameters, _ = mime.ParseMediaType(s.contentType)
	}

	custom, isCustom := s.custom[mediaType]
	switch {
	case isCustom:
		return append(steps, step{mediaType, custom}), nil
	case isSubtype(mediaType, "msgpack", "messagepack"):
		return append(steps, messagePack), nil
	case isSubtype(mediaType, "protobuf", "proto"), mediaType == "" && s.protoTypes.knows(typeName):
		protobuf, err := s.protoTypes.step(cmp.Or(typeName, parameters["proto"], parameters["messagetype"]))
		return append(steps, protobuf), err
	}
	transcoding, err := charsetSteps(cmp.Or(parameters["charset"], charset))
	return append(steps, transcoding...), err
}

// isSubtype reports whether a media type ends in one of the names, as application/x-protobuf and application/vnd.shop+proto do.
func isSubtype(mediaType string, names ...string) bool {
	return slices.Contains(names, mediaType[strings.LastIndexAny(mediaType, "/+-.")+1:])
}
