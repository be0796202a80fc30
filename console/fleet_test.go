package console_test

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/console"
	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/fleet/fleettest"
	"github.com/spillway/spillway/middleware"
)

func TestEachOrderNeedsItsOwnPermission(t *testing.T) {
	s := newScene(t)
	s.config.Authorize = func(r *http.Request, action console.Action) bool {
		return action == console.View || r.Header.Get("May") == string(action)
	}
	fleettest.StartReplica(t, s.Client, "ledger", s.work, fleettest.Succeed)

	readOnly := s.get("fleet").await("1 running")
	assert.Contains(t, readOnly.text, "Read-only")
	assert.NotContains(t, readOnly.html, "order?")
	mayPause := s.do(http.MethodGet, "fleet", nil, "May", "pause")
	assert.Equal(t, 1, strings.Count(mayPause.html, "order?"))
	assert.NotContains(t, mayPause.text, "Read-only")

	for action, other := range map[string]string{"pause": "resume", "resume": "pause", "limit": "pause", "park-probe": "drop"} {
		form := url.Values{"do": {action}, "work": {s.work}, "rate": {"5"}}
		assert.Equal(t, http.StatusForbidden, s.do(http.MethodPost, "order", form, "May", other).StatusCode, action)
		assert.Equal(t, http.StatusForbidden, s.do(http.MethodGet, "order?"+form.Encode(), nil, "May", other).StatusCode, action)
		assert.Equal(t, http.StatusForbidden, s.do(http.MethodPost, "order", form, "May", action, "Sec-Fetch-Site", "cross-site").StatusCode, action)
	}
	assert.Contains(t, s.get("log").text, "Nothing is recorded")
}

func TestAnOrderThatIsSentTwiceActsOnceAndIsAudited(t *testing.T) {
	s := newScene(t)
	var mu sync.Mutex
	var events []console.Event
	s.config.User = func(*http.Request) string { return "ana" }
	s.config.Audit = func(e console.Event) {
		mu.Lock()
		defer mu.Unlock()
		events = append(events, e)
	}
	fleettest.StartReplica(t, s.Client, "ledger", s.work, func(*message.Message) error { return middleware.Unavailable(errors.New("gone")) })
	s.Publish("", s.work, amqp.Publishing{}, amqp.Publishing{})
	question := s.get("fleet").await("Park the probe").follow("Park the probe")

	for range 2 {
		assert.Contains(t, question.press("on all replicas").text, "is tried now on 1 replica")
	}

	s.AwaitDepth(s.Name("dead"), 1)
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, []console.Event{
		{Action: console.ParkProbe, User: "ana", Queue: s.work}, {Action: console.ParkProbe, User: "ana", Queue: s.work, Ended: true, Done: 1},
	}, events)
}

func TestAnOldFormActsAgainAndAnOldButtonEndsNoOrderThatWasNotSeen(t *testing.T) {
	s := newScene(t)
	fleettest.StartReplica(t, s.Client, "ledger", s.work, fleettest.Succeed)
	form := s.get("fleet").await("1 running").follow("Pause")
	firstPause := form.press("on all replicas").await("Resume")
	assert.Contains(t, firstPause.press("Resume").text, "That ends the pause")

	form.press("on all replicas").await("1 paused")

	refused := firstPause.press("Resume")
	assert.Equal(t, http.StatusUnprocessableEntity, refused.StatusCode)
	assert.Contains(t, refused.text, "another pause stands now")
	assert.Contains(t, refused.press("on all replicas").text, "Resumed")
}

func TestTheFleetQuotesNoMessageWhereMessagesAreRedacted(t *testing.T) {
	s := newScene(t)
	s.config.Display = func(*errorqueue.Message) {}
	fleettest.StartReplica(t, s.Client, "ledger", s.work, func(*message.Message) error { return middleware.Unavailable(errors.New("no mail for ann@example.com")) })
	s.Publish("", s.work, amqp.Publishing{MessageId: "ann@example.com"})

	assert.NotContains(t, s.get("fleet").await("Park the probe").html, "ann@")
}

func TestAWrongOrderKeepsItsFormAndSaysWhy(t *testing.T) {
	s := newScene(t)
	fleettest.StartReplica(t, s.Client, "ledger", s.work, fleettest.Succeed)

	for want, form := range map[string]url.Values{
		"The rate must be a number above 0": {"do": {"limit"}, "work": {s.work}, "rate": {"0"}},
		"The duration must be":              {"do": {"pause"}, "work": {s.work}, "for": {"soon"}},
		"did you mean":                      {"do": {"pause"}, "work": {s.work + "s"}},
	} {
		form.Set("reason", "upgrade")
		got := s.do(http.MethodPost, "order", form)
		assert.Equal(t, http.StatusUnprocessableEntity, got.StatusCode)
		assert.Contains(t, got.text, want)
		assert.Contains(t, got.html, `value="upgrade"`)
	}
}

func TestADropIsInTheLogOrItsPageSaysThatItIsNot(t *testing.T) {
	s := newScene(t)
	s.config.User = func(*http.Request) string { return "ana" }
	drop := func() page {
		s.park("declined", "card 4111")
		s.get("messages").await("Read again").press("Read again").await("declined")
		return s.read("messages").press("Drop").press("Drop").outcome()
	}

	assert.NotContains(t, drop().text, "not in the fleet's log")
	log := s.get("log")
	assert.Regexp(t, `drop errors .* UTC by ana 1 message \w{12}`, log.text)
	assert.NotContains(t, log.html, "4111")

	name := s.FleetPrefix() + ".log"
	s.DeleteQueue(name)
	s.DeclareQueue(name, amqp.Table{"x-max-length": int64(0), "x-overflow": "reject-publish"})
	assert.Contains(t, drop().text, "not in the fleet's log")
	assert.Zero(t, s.Depth(s.errors))
}
