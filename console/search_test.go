package console_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/testbroker"
)

func gzipped(text string) []byte {
	var body bytes.Buffer
	w := gzip.NewWriter(&body)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return body.Bytes()
}

func (s *scene) addQueue(name string) string {
	s.DeclareQueue(s.Name(name), nil)
	s.config.Queues = append(s.config.Queues, s.Name(name))
	return s.Name(name)
}

func TestSearchFindsWhatAPageShowsAndCountsEachQueue(t *testing.T) {
	s := newScene(t)
	dead := s.addQueue("dead")
	s.config.Queues = append(s.config.Queues, s.Name("missing"))
	failure := s.failure("order 1: no rate")
	failure.Stack = "main.charge()"
	s.Publish("", s.errors, parked(failure, amqp.Delivery{Body: []byte(`{"order":48136,"name":"M\u00fcller"}`), CorrelationId: "corr-77"}))
	s.Publish("", dead, parked(s.failure("order 2: bad"), amqp.Delivery{Body: gzipped("dear Müller"), ContentEncoding: "gzip", Headers: amqp.Table{"tenant": "acme"}}))

	both := s.get("search?q=Müller").await("1 in errors 1 in " + dead).await("There is no such queue")
	assert.Contains(t, both.html, "dear <mark>Müller</mark>")
	for typed, want := range map[string][]int{
		`"order": 48136`: {1}, "CORR-77": {1}, "main.charge": {1}, s.get("messages").ids()[0][:8]: {1},
		"tenant acme": {2}, failedAt.Format(time.DateTime): {1, 2}, "nobody": nil,
	} {
		assert.Equal(t, want, s.get("search?q="+url.QueryEscape(typed)).orders(), typed)
	}
	both.follow("Open the list").press("Drop").press("Drop 1").outcome()

	s.park("order 3: for nobody", "")
	stale := s.get("search?q=nobody").await("It now holds 1 message")
	assert.Equal(t, []int{3}, stale.press("Read again").await("order 3").orders())
}

func TestOverviewSaysWhichQueueFailsMostWhyAndSinceWhen(t *testing.T) {
	s := newScene(t)
	dead := s.addQueue("dead")
	var messages []amqp.Publishing
	add := func(origin, reason string, ago time.Duration) {
		messages = append(messages, parked(header.Failure{Queue: origin, Kind: "exhausted", Error: reason, LastAt: failedAt.Add(-ago)}, amqp.Delivery{}))
	}
	for i := range 60 {
		add("mail", fmt.Sprintf("mail to %c@example.com: refused", 'a'+i%26), time.Duration(i)*10*time.Second)
	}
	for range 40 {
		add("payments", "the bank refused", 0)
	}
	add("stock", strings.Repeat("cannot reserve: ", 20)+"sold out", 21*24*time.Hour)
	s.Publish("", s.errors, messages[30:]...)
	s.Publish("", dead, messages[:30]...)

	overview := s.read("./").await("Over all parking queues")

	since := failedAt.Add(-590 * time.Second).Format(time.DateTime)
	assert.Regexp(t, `60 mail 30 of them: mail to \*: refused since `+since+` UTC .* 30 in errors 30 in .*dead 40 payments All: the bank refused`, overview.text)
	assert.Contains(t, overview.text, "sold out")
	assert.Contains(t, overview.text, "Per 15 seconds")
	assert.Len(t, overview.follow("1 earlier").ids(), 1)
	assert.Contains(t, overview.follow("30 in "+dead).text, "Per 5 seconds", "a list has a chart of its own messages")
}

func TestOverviewOfAQueueThatWasEmptySaysThatMessagesHaveArrived(t *testing.T) {
	s := newScene(t)
	empty := s.read("./")
	s.park("late", "")
	assert.NotContains(t, empty.await("Messages have arrived").text, "No failed messages")
}

func TestDoctorsPageHasEveryFindingAndChecksAgain(t *testing.T) {
	t.Parallel()
	host := testbroker.NewVirtualHost(t)
	s := newSceneOn(t, host.Client, nil)
	for i := range 10 {
		s.addQueue(fmt.Sprint("parked-", i))
	}
	s.config.ManagementURL = host.ManagementURL
	before := s.get("doctor").await("Checked at")
	host.SetPolicy("tidy-up", `parked-\d$`, 1, map[string]any{"message-ttl": 604_800_000})

	after := before.press("Check again").await("tidy-up")

	assert.Contains(t, after.text, "parked-9")
	assert.Contains(t, after.text, "spillway doctor --fix offers to make")
}

func TestEncodedBodyIsShownAndEditedAsTextAndOtherwiseLeftAsItIs(t *testing.T) {
	s := newScene(t)
	body := gzipped("\x0a\x04EURO\x10\x07")
	for _, reason := range []string{"to edit", "to replay"} {
		s.Publish("", s.errors, parked(s.failure(reason), amqp.Delivery{Body: body, ContentEncoding: "gzip", ContentType: "application/x-protobuf"}))
	}
	s.Publish("", s.errors, parked(s.failure("mislabelled"), amqp.Delivery{Body: []byte("plain text, not packed"), ContentEncoding: "gzip"}))
	list := s.read("messages")
	assert.Contains(t, list.follow("mislabelled").text, "shown as it is It cannot be read as gzip")
	list.follow("to replay").press("Replay").press("Replay").outcome()

	message := list.follow("to edit")
	assert.Regexp(t, `decoded from gzip, protobuf.* \{ "1": "EURO", "2": 7 \}`, message.text)
	editor := message.follow("Edit")
	assert.Regexp(t, `Line 1, column 7.* \{"1": EUR`, editor.press("Review", "body", `{"1": EUR}`).text)
	editor.press("Review", "body", `{"1": "EUR", "2": 7}`).press("Replay").outcome()

	sent := s.Take(s.work, 2)
	assert.Equal(t, body, sent[0].Body)
	unpacked, err := gzip.NewReader(bytes.NewReader(sent[1].Body))
	require.NoError(t, err)
	edited, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	assert.Equal(t, "\x0a\x03EUR\x10\x07", string(edited))
}

func TestDisplayRedactsADecodedBodyAndMayStillDecodeOneItself(t *testing.T) {
	s := newScene(t)
	s.config.Display = func(msg *errorqueue.Message) {
		if msg.Delivery.ContentType == "application/x-protobuf" {
			msg.Delivery.Body = []byte("decoded by the service")
		} else if msg.Delivery.ContentEncoding == "" {
			msg.Delivery.Body = bytes.ReplaceAll(msg.Delivery.Body, []byte("zyxw"), []byte("####"))
		}
	}
	s.Publish("", s.errors, parked(s.failure("packed"), amqp.Delivery{Body: gzipped("card zyxw"), ContentEncoding: "gzip"}),
		parked(s.failure("structured"), amqp.Delivery{Body: []byte("\x0a\x04zyxw"), ContentType: "application/x-protobuf"}))

	list := s.read("messages")

	assert.Regexp(t, "card #### .*cannot be edited", list.follow("packed").text)
	assert.Contains(t, list.follow("structured").text, "decoded by the service")
	assert.Empty(t, s.get("messages?q=zyxw").ids())
}
