package codec_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/spillway/spillway/codec"
)

func shopDescriptor(t *testing.T) []byte {
	var set descriptorpb.FileDescriptorSet
	require.NoError(t, prototext.Unmarshal([]byte(`file {
		name: "shop.proto" package: "shop.v1" syntax: "proto3" options { go_package: "example.com/shop/events" }
		message_type { name: "OrderPlaced"
			field { name: "currency" number: 1 type: TYPE_STRING }
			field { name: "items" number: 2 type: TYPE_MESSAGE type_name: ".shop.v1.Item" label: LABEL_REPEATED } }
		message_type { name: "Item" field { name: "sku" number: 1 type: TYPE_STRING } } }`), &set))
	file, err := proto.Marshal(&set)
	require.NoError(t, err)
	return file
}

func field(number protowire.Number, content string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), content))
}

// order has a field 9 that the descriptor lacks, in itself and in each item.
func order(currency string, skus ...string) []byte {
	body := field(1, currency)
	for _, sku := range skus {
		body += field(2, field(1, sku)+field(9, "for "+sku[:1]))
	}
	return []byte(body + field(9, "newer"))
}

func TestProtobufGetsItsFieldNamesFromTheDescriptor(t *testing.T) {
	t.Parallel()
	set := newSet(t, codec.Config{ProtoDescriptor: shopDescriptor(t)})
	for _, d := range []amqp.Delivery{
		{Headers: amqp.Table{"name": "events.OrderPlaced"}},
		{Headers: amqp.Table{"name": "OrderPlaced"}, ContentType: "application/x-protobuf"},
		{Type: "shop.v1.OrderPlaced"},
		{Type: "type.googleapis.com/shop.v1.OrderPlaced"},
	} {
		d.Body = order("EURO", "a1")
		assert.Equal(t, `{"currency":"EURO","items":[{"sku":"a1"}]}`, string(set.Decode(d).Text), d)
	}
	stranger := amqp.Delivery{Type: "billing.v2.OrderPlaced", ContentType: "application/x-protobuf", Body: order("EURO", "a1")}
	assert.NotContains(t, string(set.Decode(stranger).Text), "currency", "another package's type is not taken for this one")
	_, err := codec.New(codec.Config{ProtoDescriptor: []byte(`syntax = "proto3";`)})
	assert.ErrorContains(t, err, "--descriptor_set_out")
}

func TestAnEditOfProtobufKeepsTheFieldsThatTheDescriptorLacks(t *testing.T) {
	t.Parallel()
	body := newSet(t, codec.Config{ProtoDescriptor: shopDescriptor(t)}).Decode(amqp.Delivery{Type: "shop.v1.OrderPlaced", Body: order("EURO", "a1", "b1")})

	assert.Equal(t, order("EUR", "a1", "b1"), edit(t, body, "EURO", "EUR"))
	assert.Equal(t, order("EURO", "a1", "b2"), edit(t, body, "b1", "b2"))
	assert.Equal(t, order("EURO", "b1"), edit(t, body, `{"sku":"a1"},`, ""))
	_, err := body.Encode([]byte(`{"items":[{"sku":"b2"}]}`))
	assert.ErrorContains(t, err, "cannot both change items and add or remove some")
	_, err = body.Encode([]byte(`{"curency":"EUR"}`))
	assert.ErrorContains(t, err, "curency")
}

func TestAnEditOfProtobufGivesNoItemAnothersUnnamedFields(t *testing.T) {
	t.Parallel()
	lines := func(first, second string) []byte {
		return []byte(field(2, field(1, first)+field(9, "line 1")) + field(2, field(1, second)+field(9, "line 2")))
	}
	decode := func(body []byte) codec.Body {
		return newSet(t, codec.Config{ProtoDescriptor: shopDescriptor(t)}).Decode(amqp.Delivery{Type: "shop.v1.OrderPlaced", Body: body})
	}
	assert.Equal(t, lines("b", "a"), edit(t, decode(lines("a", "a")), `"a"`, `"b"`))
	_, err := decode(lines("a", "a")).Encode([]byte(`{"items":[{"sku":"a"}]}`))
	assert.ErrorContains(t, err, "several that look alike")
	_, err = decode(lines("a", "b")).Encode([]byte(`{"items":[{"sku":"b"},{"sku":"c"}]}`))
	assert.ErrorContains(t, err, "cannot both change items and add or remove some")
}

func TestProtobufWithoutADescriptorIsReadAndEditedByFieldNumber(t *testing.T) {
	t.Parallel()
	body := newSet(t, codec.Config{}).Decode(amqp.Delivery{ContentType: "application/protobuf", Body: order("EURO", "a1", "b1")})

	assert.Equal(t, `{"1":"EURO","2":[{"1":"a1","9":"for a"},{"1":"b1","9":"for b"}],"9":"newer"}`, string(body.Text))
	assert.Equal(t, order("EURO", "a1", "b22"), edit(t, body, "b1", "b22"))
}
