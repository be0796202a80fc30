package browser

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/chromedp/chromedp"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/console"
	"github.com/spillway/spillway/internal/fleet/fleettest"
	"github.com/spillway/spillway/middleware"
)

func TestConsoleShowsTheFleetLiveAndSteersIt(t *testing.T) {
	const markup = `<img src=x onerror="throw 1"> refused`
	b, s := newTab(t), newScene(t)
	var readOnly atomic.Bool
	s.config.User = func(*http.Request) string { return "ana" }
	s.config.Authorize = func(_ *http.Request, action console.Action) bool { return !readOnly.Load() || action == console.View }
	b.open(s.serve(t))
	b.click("Fleet")
	b.await("No replica is running")

	for range 2 {
		fleettest.StartReplica(t, s.Client, "ledger", s.work, func(msg *message.Message) error {
			if msg.UUID == "order-7" {
				return middleware.Unavailable(errors.New(markup))
			}
			return nil
		})
	}
	b.await("Nothing is wrong on 2 replicas")
	s.Publish("", s.work, amqp.Publishing{Headers: amqp.Table{"_watermill_message_uuid": "order-7"}})
	b.await("probe order-7: " + markup)
	assert.Zero(t, run(b, chromedp.Evaluate[int](`document.querySelectorAll("main img").length`)))
	b.inspect("fleet")
	b.click("Park the probe")
	b.click("on all replicas")
	s.AwaitDepth(s.Name("dead"), 1)

	b.click("Pause")
	b.fill("reason", "database upgrade")
	b.fill("for", "1 hour")
	b.inspect("fleet-pause")
	b.click("on all replicas")
	b.await("2 paused")
	assert.Regexp(t, `By ana, .* ago, for another .*: database upgrade`, b.text("#content"))
	s.Publish("", s.work, amqp.Publishing{}, amqp.Publishing{})
	s.AwaitDepth(s.work, 2)

	b.click("Limit")
	b.fill("rate", "20")
	b.click("on all replicas")
	b.await("To 20/s by ana")
	b.inspect("fleet-paused")

	readOnly.Store(true)
	run(b, chromedp.Reload())
	b.await("2 paused")
	assert.Zero(t, run(b, chromedp.Evaluate[int](`document.querySelectorAll("#content :is(button, .button)").length`)))
	readOnly.Store(false)

	b.click("End the limit")
	b.click("Resume")
	b.await("Resumed " + s.work + " on 2 replicas")
	s.AwaitDepth(s.work, 0)

	b.click("Log")
	assert.Equal(t, strings.Fields("resume limit limit pause park-probe"),
		run(b, chromedp.Evaluate[[]string](`[...document.querySelectorAll("main h3 .badge")].map(e => e.innerText)`)))
	b.inspect("log")
}
