package browser

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/console"
	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/preset"
)

// scene is an error queue, and a work queue for its messages to go back to.
type scene struct {
	*testbroker.Client
	errors, work string
	config       console.Config
	// isCacheable takes no-store off the pages, which keeps them out of some back/forward caches.
	isCacheable bool
}

func newScene(t *testing.T) *scene {
	client := testbroker.Shared(t)
	s := &scene{Client: client, errors: client.Name("errors"), work: client.Name("work-of-a-queue-whose-name-is-wider-than-a-phone")}
	s.DeclareQueue(s.errors, nil)
	s.DeclareQueue(s.work, nil)
	s.config = console.Config{URL: s.URL, Queues: []string{s.errors}, Authorize: func(*http.Request, console.Action) bool { return true }}
	settings := preset.DefaultSettings()
	settings.Fleet.Prefix, s.config.Settings = s.FleetPrefix(), &settings
	return s
}

func (s *scene) serve(t *testing.T) (link string) {
	handler, err := console.New(s.config)
	require.NoError(t, err)
	server := httptest.NewServer(http.StripPrefix("/admin/failures", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.isCacheable {
			w = cacheable{w}
		}
		handler.ServeHTTP(w, r)
	})))
	t.Cleanup(func() {
		server.Close()
		assert.NoError(t, handler.Close())
	})
	return server.URL + "/admin/failures/"
}

type cacheable struct{ http.ResponseWriter }

func (w cacheable) WriteHeader(status int) {
	w.Header().Del("Cache-Control")
	w.ResponseWriter.WriteHeader(status)
}

func (s *scene) park(reason, body string) {
	failure := header.Failure{Queue: s.work, Handler: reason, Kind: "exhausted", Error: reason, Stack: reason, LastAt: time.Now()}
	copied, _ := wire.Copy(amqp.Delivery{Body: []byte(body), MessageId: "m", Headers: amqp.Table{"note": reason}}, 128<<10,
		func(headers amqp.Table) { failure.Write(headers) })
	s.Publish("", s.errors, copied)
}

func TestConsoleFollowsTheBrokerWithoutAReload(t *testing.T) {
	b, s := newTab(t), newScene(t)
	proxy := testbroker.NewProxy(t, s.URL)
	proxy.Down()
	var allowed atomic.Bool
	reading := make(chan struct{})
	finishReading := sync.OnceFunc(func() { close(reading) })
	defer finishReading()
	s.config.URL = proxy.URL
	s.config.Authorize = func(*http.Request, console.Action) bool { return allowed.Load() }
	s.config.Display = func(*errorqueue.Message) { <-reading }
	link := s.serve(t)

	b.open(link)
	b.await("Not allowed")
	b.inspect("denied")
	allowed.Store(true)
	b.open(link)
	b.await("The broker cannot be reached")
	b.inspect("broker-down")
	proxy.Up()
	b.await("No failed messages")
	b.inspect("empty")

	s.park("the first", "")
	s.park("the second", "")
	b.await("It now holds 2 messages")
	b.await("Messages have arrived")
	link = s.serve(t)
	b.open(link)
	b.await("1 of 2 messages")
	b.inspect("loading")
	finishReading()
	b.await("2 messages in 2 groups")

	allowed.Store(false)
	b.await("The console does not answer")
}

func TestConsoleLeavesTicksAloneWhenSomebodyElseChangesTheList(t *testing.T) {
	b, s := newTab(t), newScene(t)
	s.park("the first", "")
	link := s.serve(t)
	b.open(link + "messages")
	b.await("the first")
	run(b, chromedp.Click(chromedp.CSS("#tick-all")))

	s.park("the second", "")
	run(b, chromedp.Evaluate[chromedp.Void](
		`fetch("scan", {method: "POST", body: new URLSearchParams(new FormData(document.querySelector("[action=scan]")))})`, chromedp.EvalAwaitPromise))
	b.await("The messages have changed")
	assert.Equal(t, "1 selected", b.text("#scope"))
	b.click("Reload")
	b.await("the second")
}

func TestConsoleShowsMarkupAsTextAndGivesBackAnEditByteForByte(t *testing.T) {
	b, s := newTab(t), newScene(t)
	markup := `</textarea></pre>"><img src=x onerror="throw 1"><script>throw 2</script>` + strings.Repeat("unbroken", 40)
	body := "\r\n\t" + markup + " &amp; ünï 😀 \r\nold\r\n"
	s.park(markup, body)
	isText := func(name string) {
		b.await("<script>throw 2</script>")
		assert.Zero(t, run(b, chromedp.Evaluate[int](`document.querySelectorAll("main img, main script").length`)))
		b.inspect("markup-" + name)
	}

	b.open(s.serve(t))
	isText("overview")
	b.click("<script>")
	isText("list")
	b.click("<script>")
	isText("message")
	b.click("Edit…")
	isText("editor")
	b.replaceInEditor("old", "new")
	b.click("Review the changes")
	isText("diff")
	b.click("Replay 1 message")
	assert.Equal(t, strings.Replace(body, "old", "new", 1), string(s.Take(s.work, 1)[0].Body))
}

func TestConsoleWorksWithoutItsScript(t *testing.T) {
	b, s := newTab(t), newScene(t)
	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	require.NoError(t, err)
	s.park("the bank is down", "order")

	b.open(s.serve(t))
	b.click("the bank is down")
	assert.Equal(t, "The ticked ones, or else all", b.text("#scope"))
	b.click("Replay…")
	b.click("Replay 1 message")
	b.await("Replayed 1 message")
	assert.Equal(t, "order", string(s.Take(s.work, 1)[0].Body))
}
