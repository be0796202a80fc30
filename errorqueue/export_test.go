package errorqueue_test

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
)

const goodLine = `{"version":1,"body":"good"}` + "\n"

var typedHeaders = amqp.Table{
	"string": "żółć <&>", "not utf-8": "\xff\x00", "bool": true, "void": nil, "bytes": []byte{0, 255},
	"int8": int8(-8), "uint8": uint8(8), "int16": int16(-16), "uint16": uint16(16),
	"int32": int32(-32), "uint32": uint32(32), "int64": int64(math.MaxInt64),
	"float32": float32(0.1), "float64": 0.1, "decimal": amqp.Decimal{Scale: 2, Value: -1999},
	"timestamp": time.Unix(1_700_000_000_000, 0), "array": []any{"a", int32(1)}, "table": amqp.Table{"int8": "a key"},
	"\xfe": "a binary name", "base64:": "a name like one",
}

func (s *scene) export() string {
	var file bytes.Buffer
	_, err := s.queue.Export(s.t.Context(), &file, all)
	require.NoError(s.t, err)
	return file.String()
}

func (s *scene) load(file string) (int, error) {
	return s.queue.Import(s.t.Context(), strings.NewReader(file), errorqueue.ImportOptions{})
}

func (s *scene) mustLoad(file string) []errorqueue.Message {
	count, err := s.load(file)
	require.NoError(s.t, err)
	messages := s.list(all)
	require.Len(s.t, messages, count)
	return messages
}

func TestAnExportComesBackAsItWas(t *testing.T) {
	t.Parallel()
	from, to := newScene(t, classic), newScene(t, classic)
	from.park(
		parkedAs(amqp.Delivery{
			Headers: typedHeaders, Body: []byte{0, 1, 0xff}, ContentType: "a/b", ContentEncoding: "gzip", Priority: 3,
			CorrelationId: "\xff\xfe", ReplyTo: "r", MessageId: "m", Timestamp: time.Unix(0, 0), Type: "t", AppId: "app",
		}, header.Failure{Queue: "orders", Error: "boom", Stack: "stack", Attempts: 3, LastAt: failedAt}),
		parked("orders", "boom", "two\r\nlines \u202e \U000e0041"),
		parked("orders", "boom", ""),
	)

	got := to.mustLoad(from.export())

	want := from.list(all)
	require.Len(t, got, len(want))
	for i := range want {
		got[i].Delivery.RoutingKey, got[i].Delivery.Redelivered = want[i].Delivery.RoutingKey, true
		assert.Equal(t, want[i], got[i])
	}
}

func TestOthersMessagesKeepTheirFailureAndIDThroughAnExport(t *testing.T) {
	t.Parallel()
	from, to := newScene(t, quorum), newScene(t, classic)
	from.deadLetter(amqp.Publishing{Headers: amqp.Table{header.Queue: "forged"}, Expiration: "600000"})
	from.park(
		amqp.Publishing{Headers: amqp.Table{"x-exception-message": "from Spring"}},
		amqp.Publishing{Headers: amqp.Table{"reason_poisoned": "from PoisonQueue"}},
		amqp.Publishing{Headers: amqp.Table{"x-exception": "hand-written", header.Queue: "forged"}},
		amqp.Publishing{},
	)

	got := to.mustLoad(from.export())

	require.Len(t, got, 5)
	for i, want := range from.list(all) {
		want.Delivery, got[i].Delivery = amqp.Delivery{}, amqp.Delivery{}
		assert.Equal(t, want, got[i])
	}
}

func TestATextBodyCanBeCorrectedInAnEditor(t *testing.T) {
	t.Parallel()
	from, to := newScene(t, classic), newScene(t, classic)
	from.park(parked("orders", "boom", "<city>Kraków</city>"))

	got := to.mustLoad(strings.Replace(from.export(), "<city>Kraków", "<city>Łódź", 1))

	assert.Equal(t, "<city>Łódź</city>", string(got[0].Delivery.Body))
}

// The file is as the first release wrote it. Never change it.
func TestAVersion1FileIsStillRead(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("testdata/export-v1.jsonl")
	require.NoError(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(file)
	require.NoError(t, err)

	for name, saved := range map[string]string{
		"as written":        string(file),
		"saved on Windows":  "\ufeff" + strings.ReplaceAll(string(file), "\n", "\r\n"),
		"by PowerShell":     string(utf16),
		"with loose spaces": "\n" + strings.TrimSpace(strings.ReplaceAll(string(file), "\n", " \n\t\n")),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := newScene(t, classic).mustLoad(saved)

			require.Len(t, got, 3)
			for _, msg := range got {
				assert.Contains(t, string(file), `"id":"`+msg.ID+`"`)
			}
			text, binary, deadLettered := got[0], got[1].Delivery, got[2]
			assert.JSONEq(t, `{"order":42,"city":"Kraków"}`, string(text.Delivery.Body))
			text.ID, text.Delivery = "", amqp.Delivery{}
			assert.Equal(t, errorqueue.Message{
				MessageID: "order-42", Origin: "orders", Topic: "order.placed", Handler: "ship", Kind: "exhausted",
				Error: "connection refused", Attempts: 3, Retries: 2, FirstFailedAt: failedAt.Add(-time.Minute), LastFailedAt: failedAt,
			}, text)

			assert.Subset(t, binary.Headers, typedHeaders)
			assert.Equal(t, []any{[]byte{0, 1, 0xff}, "a/b", "gzip", uint8(3), "\xff\xfe", "r", "m", int64(1_700_000_000), "t", "app"}, []any{
				binary.Body, binary.ContentType, binary.ContentEncoding, binary.Priority, binary.CorrelationId,
				binary.ReplyTo, binary.MessageId, binary.Timestamp.Unix(), binary.Type, binary.AppId,
			})

			assert.Equal(t, "billing", deadLettered.Origin)
			assert.Equal(t, failedAt, deadLettered.LastFailedAt)
			assert.Subset(t, deadLettered.Delivery.Headers, amqp.Table{header.OriginalExchange: "events", header.UserID: "guest", header.Expiration: "600000"})
		})
	}
}

func TestAHandMadeFileCannotMisrouteOrExpireAMessage(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)

	got := s.mustLoad(fmt.Sprintf(`{"version":1,"body":"","properties":{"expiration":"0","user_id":"another"},`+
		`"headers":{"CC":[%[1]q],"BCC":[%[1]q],"x-death":"junk","count":7,"ratio":0.5,"small":{"int8":1}}}`, s.work))

	headers := got[0].Delivery.Headers
	assert.Zero(t, s.Depth(s.work))
	assert.NotContains(t, headers, header.Death)
	assert.Subset(t, headers, amqp.Table{"count": int64(7), "ratio": 0.5, "small": int8(1), header.UserID: "another", header.Expiration: "0"})
}

func TestAWrongLineIsNamedAndNothingIsImported(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	withHeader := func(value string) string { return `{"version":1,"body":"","headers":{"h":` + value + `}}` }

	for line, want := range map[string]string{
		`{"version":1,"body":"cut`:                                               "unexpected end",
		`{"version":1,"body":""} {}`:                                             "one JSON object on one line",
		`[{"version":1,"body":""}]`:                                              "a JSON array",
		`{"id":"from list --json"}`:                                              "not an export",
		`{"version":2,"new":true}`:                                               "the format is version 2",
		`{"version":1,"bdy":""}`:                                                 `unknown field "bdy"`,
		`{"version":1}`:                                                          `either "body" or "body_base64"`,
		`{"version":1,"body":"","body_base64":""}`:                               `either "body" or "body_base64"`,
		`{"version":1,"body":{"order":1}}`:                                       `"body" cannot be a JSON object`,
		`{"version":1,"body_base64":"?"}`:                                        "illegal base64",
		"{\"version\":1,\"body\":\"Krak\xf3w\"}":                                 "save the file as UTF-8",
		`{"version":1,"properties":{"priority":256}}`:                            `"properties.priority" cannot be`,
		`{"version":1,"properties":{"type":"` + strings.Repeat("x", 256) + `"}}`: "has 256 bytes",
		withHeader(`{"int8":"128"}`):                                             `header "h": "128" is not a valid int8`,
		withHeader(`{"float64":"NaN"}`):                                          "not a valid float64",
		withHeader(`{"key":"value"}`):                                            "must name one AMQP type",
		withHeader(strings.Repeat("[", 33) + strings.Repeat("]", 33)):            "nests up to 32 deep",
		withHeader("[" + strings.Repeat("null,", 8192) + "null]"):                "up to 8192 entries",
		withHeader(`"` + strings.Repeat("x", 200_000) + `"`):                     "headers are too large",
	} {
		_, err := s.load(goodLine + "\n" + line + "\n" + goodLine)
		assert.ErrorContains(t, err, "line 3: ")
		assert.ErrorContains(t, err, want)
	}
	assert.Zero(t, s.Depth(s.errors))
}

func TestTheDeepestHeaderThatIsImportedCanBeRead(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)

	got := s.mustLoad(`{"version":1,"body":"","headers":{"h":` + strings.Repeat("[", 32) + strings.Repeat("]", 32) + `}}`)

	assert.Contains(t, got[0].Delivery.Headers, "h")
}

func TestAnImportIntoAFullQueueSaysHowFarItGot(t *testing.T) {
	t.Parallel()
	s := newScene(t, amqp.Table{"x-max-length": 2, "x-overflow": "reject-publish"})

	count, err := s.load(strings.Repeat(goodLine, 300))

	require.ErrorContains(t, err, "line 3: ")
	assert.Equal(t, 2, count)
}

func TestImportCanGoThroughANamedExchange(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	options := errorqueue.ImportOptions{Exchange: s.Name("direct"), RoutingKey: "error"}
	s.Bind(options.Exchange, "direct", "error", s.errors)

	_, err := s.queue.Import(t.Context(), strings.NewReader(goodLine), options)

	require.NoError(t, err)
	assert.Equal(t, options.Exchange, s.Take(s.errors, 1)[0].Exchange)
}
