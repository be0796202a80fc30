package console_test

import (
	"bytes"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/console"
	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

func TestNewNamesWhatIsWrongWithItsConfig(t *testing.T) {
	perQueue := preset.DefaultSettings()
	perQueue.Topology.Error.Queue = "{queue}.errors"
	for cause, change := range map[string]func(*console.Config){
		"Authorize":      func(c *console.Config) { c.Authorize = nil },
		"broker's URL":   func(c *console.Config) { c.URL = "" },
		"amqp":           func(c *console.Config) { c.URL = "http://user:hunter2@localhost" },
		"negative":       func(c *console.Config) { c.MaxMessages = -1 },
		"named twice":    func(c *console.Config) { c.Queues = []string{"a", "a"} },
		"name is empty":  func(c *console.Config) { c.Queues = []string{""} },
		"for many queue": func(c *console.Config) { c.Settings = &perQueue },
	} {
		config := console.Config{URL: "amqp://localhost", Authorize: func(*http.Request, console.Action) bool { return true }}
		change(&config)
		_, err := console.New(config)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestRequestThatMayNotViewLearnsNothingAndReachesNoBroker(t *testing.T) {
	s := newScene(t)
	proxy := testbroker.NewProxy(t, s.URL)
	s.config.URL = proxy.URL
	s.config.Authorize = func(_ *http.Request, action console.Action) bool { return action != console.View }
	for _, target := range []string{"./", "messages", "message", "scan", "propose", "edit", "action", "download", "exports", "search", "doctor", "other"} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			denied := s.do(method, target, nil)
			assert.Equal(t, http.StatusForbidden, denied.StatusCode)
			assert.NotContains(t, denied.html, s.errors)
			assert.NotContains(t, denied.html, proxy.Address)
		}
	}
	assert.Zero(t, proxy.Accepted())
}

func TestEachStepOfAnActionNeedsItsPermission(t *testing.T) {
	s := newScene(t)
	s.parkOrders(1)
	var denied atomic.Value
	s.config.Authorize = func(_ *http.Request, action console.Action) bool { return denied.Load() != action }
	message := s.read("messages").follow("order 0")
	editor := message.follow("Edit")
	exported := message.press("Export").press("Export").outcome()
	drop, replay, export, edit := message.press("Drop"), message.press("Replay"), message.press("Export"), editor.press("Review", "body", "x")

	isForbidden := func(pages ...page) {
		t.Helper()
		for _, p := range pages {
			assert.Equal(t, http.StatusForbidden, p.StatusCode, p.Request.URL)
		}
	}
	denied.Store(console.Drop)
	isForbidden(message.press("Drop"), drop.press("Drop"), drop.press("Cancel"))
	assert.NotContains(t, s.get("messages").text, "Drop")
	denied.Store(console.Replay)
	isForbidden(message.press("Replay"), replay.press("Replay"))
	denied.Store(console.Export)
	isForbidden(message.press("Export"), export.press("Export"), exported.follow("Download"), exported.follow("Exports"))
	denied.Store(console.Edit)
	isForbidden(message.follow("Edit"), editor.press("Review", "body", "x"), edit.press("Replay"))
	s.Take(s.errors, 1)
}

func TestOnlyAFormOfTheConsolesOwnCanAct(t *testing.T) {
	s := newScene(t)
	s.parkOrders(1)
	question := s.read("messages").press("Drop")
	target, values := question.form("Drop")
	assert.Equal(t, http.StatusForbidden, s.do(http.MethodPost, target, values, "Sec-Fetch-Site", "cross-site").StatusCode)
	assert.Equal(t, http.StatusForbidden, s.do(http.MethodPost, target, values, "Origin", "https://other.example").StatusCode)
	assert.Contains(t, s.get(target+"&"+values.Encode()).text, "Drop 1 message?")
	assert.Equal(t, http.StatusBadRequest, s.do(http.MethodPost, "propose", url.Values{"action": {"drop"}}).StatusCode, "silence is not all")
	assert.Equal(t, http.StatusNotFound, s.get("./?queue="+s.work).StatusCode, "only the configured queues are read")
	assert.Equal(t, http.StatusRequestEntityTooLarge, s.do(http.MethodPost, "edit", url.Values{"body": {strings.Repeat("x", 4_270_000)}}).StatusCode)
	assert.Equal(t, "/admin/failures/", s.do(http.MethodPost, "scan", url.Values{"back": {"//other.invalid/messages"}}).Request.URL.Path)
	s.Take(s.errors, 1)
}

func TestUntrustedTextStaysTextAndNoPageLoadsFromAnotherHost(t *testing.T) {
	s := newScene(t)
	const markup = "'\"></textarea><script>alert(1)</script>\u202e"
	failure := header.Failure{Queue: markup, Topic: "t" + markup, Handler: markup, Kind: markup, Error: "evil " + markup, Stack: markup, LastAt: failedAt}
	headers := amqp.Table{markup: markup, "traceparent": markup}
	header.AddReplay(headers, failure, header.Replay{At: failedAt, By: markup})
	s.Publish("", s.errors, parked(failure, amqp.Delivery{Body: []byte(markup), MessageId: markup, ContentType: markup, Headers: headers}))

	overview := s.read("./")
	list := overview.follow("evil")
	message := list.follow("evil")
	question := message.press("Replay")
	editor := message.follow("Edit")
	quoted := url.QueryEscape(markup)
	for _, p := range []page{
		overview, list, message, message.follow("Hex"), question, question.press("Replay", "rate", markup, "to", markup),
		question.press("Replay").outcome(), editor, editor.press("Review", "body", markup+markup),
		s.get("search?q=" + quoted), s.get("search?q=script"), s.get("message?id=" + quoted), s.get("messages?after=" + quoted),
		s.get("messages?q=" + quoted + "&header=" + quoted + "&group=" + quoted),
	} {
		assert.Equal(t, 1, strings.Count(p.html, "<script"), p.Request.URL)
		assert.Contains(t, p.Header.Get("Content-Security-Policy"), "default-src 'none'")
		assert.Equal(t, "no-store", p.Header.Get("Cache-Control"))
		assert.NotRegexp(t, regexp.MustCompile(`(src|href|action)="(/|\w+:)`), p.html)
	}
	assert.NotContains(t, message.text, "\u202e", "it would reverse the text after it")
}

func TestNoPageShowsAPassword(t *testing.T) {
	s := newScene(t)
	proxy := testbroker.NewProxy(t, s.URL)
	proxy.Down()
	s.config.URL = "amqp://operator:hunter2@" + proxy.Address + "/"
	s.config.ManagementURL = "http://admin:hunter2@" + proxy.Address
	overview := s.get("./").await("The broker cannot be reached").await("not checked").await("cannot be listed until the doctor")
	assert.NotContains(t, overview.html+s.get("doctor").html+s.get("search?q=x").html, "hunter2")
}

func TestDisplayHidesFromPagesAndSearchesButNotFromAReplay(t *testing.T) {
	s := newScene(t)
	s.config.Display = func(msg *errorqueue.Message) {
		if bytes.Contains(msg.Delivery.Body, []byte("panic")) {
			panic(string(msg.Delivery.Body))
		}
		copy(msg.Delivery.Body[len("card "):], "####")
		msg.Error = strings.ReplaceAll(msg.Error, "zyxw", "####")
		delete(msg.Delivery.Headers, "token")
	}
	s.Publish("", s.errors, parked(s.failure("declined zyxw"), amqp.Delivery{Body: []byte("card zyxw"), Headers: amqp.Table{"token": "zyxw"}}))
	s.park("declined zyxw", "panic zyxw")

	list := s.read("messages")
	assert.Contains(t, list.follow("declined").text, "card ####")
	assert.Contains(t, list.text, "Display function panicked")
	for _, id := range list.ids() {
		assert.NotContains(t, s.get("message?id="+id).html, "zyxw")
		assert.Equal(t, http.StatusConflict, s.get("edit?id="+id).StatusCode)
	}
	for _, query := range []string{"q=zyxw", "body=zyxw", "header=token", "header=x-exception=*zyxw*"} {
		assert.Empty(t, s.get("messages?"+query).ids(), query)
	}
	report := list.press("Replay").press("Replay").outcome()
	assert.NotContains(t, report.html, "zyxw")
	replayed := s.Take(s.work, 2)[0]
	assert.Equal(t, "card zyxw", string(replayed.Body))
	assert.Equal(t, "zyxw", replayed.Headers["token"])
}

func TestActionThatCannotBeAuditedDoesNotRun(t *testing.T) {
	s := newScene(t)
	s.parkOrders(1)
	s.config.Audit = func(console.Event) { panic("the log is full") }
	assert.Contains(t, s.read("messages").press("Drop").press("Drop").outcome().text, "Audit function panicked")
	s.Take(s.errors, 1)
}
