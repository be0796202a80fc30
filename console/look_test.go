package console_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

func TestOverviewGroupsFailuresUnderAnyPrefix(t *testing.T) {
	s := newScene(t)
	s.parkOrders(9)
	for _, prefix := range []string{"/admin/failures/", "/admin/failures", "/stripped/", "/bare", "/"} {
		overview := s.read(prefix).await("Error queue 9 errors")
		assert.Regexp(t, `9 messages in 2 groups .* 6 order \*: the bank refused work .* 3 order \*: out of stock work`, overview.text)
		group := overview.follow("out of stock")
		assert.Equal(t, []int{8, 5, 2}, group.orders())
		assert.Equal(t, strings.TrimSuffix(prefix, "/")+"/messages", group.Request.URL.Path)
		assert.Equal(t, group.Request.URL.String(), group.press("Drop").press("Cancel").Request.URL.String(), "redirects keep the prefix")
		assert.Contains(t, s.get(overview.resolve("console.css")).Header.Get("Content-Type"), "text/css")
	}
	s.AwaitDepth(s.errors, 9)
}

func TestOverviewPagesItsGroups(t *testing.T) {
	s := newScene(t)
	for letter := 'a'; letter <= 'z'; letter++ {
		s.park("error "+string(letter), "")
	}
	first := s.read("./")
	assert.Equal(t, 20, strings.Count(first.html, "data-row"))
	assert.Equal(t, 6, strings.Count(first.follow("Next").html, "data-row"))
}

func TestOverviewCountsEveryQueueAndPointsToTheOthers(t *testing.T) {
	s := newScene(t)
	other, wait := s.Name("dead"), s.work+".wait.1h"
	s.DeclareQueue(other, nil)
	s.DeclareQueue(s.Name("work.wait.1h"), nil)
	s.Publish("", wait, amqp.Publishing{}, amqp.Publishing{})
	s.Publish("", other, parked(s.failure("order 7: undecodable"), amqp.Delivery{}))
	s.config.Queues = append(s.config.Queues, other)
	s.config.WaitQueues = []string{wait, s.work + ".wait.2h"}

	overview := s.read("./").await("1 " + other).await("work.wait.1h 2 work.wait.2h no such queue")
	assert.Contains(t, overview.text, "No failed messages in errors")
	assert.Equal(t, []int{7}, s.get("messages?q=undecodable").follow("Look in").await("order 7").orders())
}

func TestOverviewShowsTheDoctorsFindingsAndTheWaitQueuesItFinds(t *testing.T) {
	t.Parallel()
	host := testbroker.NewVirtualHost(t)
	s := newSceneOn(t, host.Client, nil)
	s.DeclareQueue(s.work+".wait.1h", amqp.Table{"x-message-ttl": int32(3_600_000), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.work})
	host.SetPolicy("tidy-up", "errors$", 1, map[string]any{"message-ttl": 86_400_000})
	s.config.ManagementURL = host.ManagementURL

	overview := s.get("./").await("work.wait.1h 0")
	assert.Regexp(t, `danger errors .*tidy-up`, overview.text)
}

func TestChartPutsEachMessageInOneBarThatLinksToIt(t *testing.T) {
	s := newScene(t)
	s.parkOrders(100)
	for _, at := range []time.Time{{}, time.Unix(1, 0), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)} {
		failure := s.failure("the clock is wrong")
		failure.LastAt = at
		s.Publish("", s.errors, parked(failure, amqp.Delivery{}))
	}
	overview := s.read("./")
	assert.Contains(t, overview.text, "Per 2 minutes, in UTC; 3 with no usable time")
	var orders []int
	for _, a := range anchor.FindAllStringSubmatch(overview.html, -1) {
		if strings.Contains(a[2], "<title>2 messages from") {
			orders = append(orders, s.get(overview.resolve(a[1])).orders()...)
		}
	}
	slices.Sort(orders)
	assert.Len(t, orders, 100)
	assert.Len(t, slices.Compact(orders), 100)
}

func TestListFiltersByItsURL(t *testing.T) {
	s := newScene(t)
	s.parkOrders(12)
	ids := s.read("messages").ids()
	minutesBefore := func(n time.Duration) string { return failedAt.Add(-n * time.Minute).Format("2006-01-02T15:04") }
	for query, want := range map[string][]int{
		"q=OUT+OF":                   {11, 8, 5, 2},
		"q=order+1*bank":             {10, 1},
		"q=+uuid-4+":                 {4},
		"q=" + ids[0]:                {11},
		fmt.Sprintf("q=%032x", 7):    {6},
		`body="order":1`:             {11, 10, 1},
		"header=shard=3":             {11, 7, 3},
		"header=shard=3&q=stock":     {11},
		"header=shard=3&header=none": nil,
		"header=shard&body=:9":       {9},
		"handler=reserve&body=1":     {11},
		"kind=permanent&q=&body=":    {11, 8, 5, 2},
		"origin=elsewhere":           nil,
		"group=none":                 nil,
		"after=" + minutesBefore(3) + "&before=" + minutesBefore(1): {10, 9},
	} {
		assert.Equal(t, want, s.get("messages?"+query).orders(), query)
	}
	for query, cause := range map[string]string{
		"after=yesterday":                    `"yesterday" is not a time`,
		"header==x":                          "write name=value",
		"header=a=1&header=a=2":              "each name once",
		"kind=a&kind=b":                      `"kind" is given twice`,
		"after=2026-03-02&before=2026-03-01": "ends before it starts",
		"q=%zz":                              "Invalid URL escape",
	} {
		refusal := s.get("messages?" + query)
		assert.Equal(t, http.StatusBadRequest, refusal.StatusCode, query)
		assert.Contains(t, refusal.text, cause)
		assert.Empty(t, refusal.orders())
	}
}

func TestListKeepsItsFilterFromPageToPage(t *testing.T) {
	s := newScene(t)
	s.parkOrders(80)
	first := s.read("messages?q=bank")
	assert.Len(t, first.orders(), 50)
	assert.Equal(t, []int{4, 3, 1, 0}, first.follow("Next").orders())
	assert.Equal(t, first.orders(), first.follow("Next").follow("Previous").orders())
	assert.Equal(t, []int{4, 3, 1, 0}, s.get("messages?q=bank&page=99").orders())
}

func TestMessageShowsAllThatWasRecorded(t *testing.T) {
	s := newScene(t)
	failure := s.failure("panic: no rate")
	failure.Stack, failure.FirstAt, failure.Topic = "main.charge()\n\tmain.go:12", failedAt.Add(-time.Minute), "orders"
	s.Publish("", s.errors, parked(failure, amqp.Delivery{
		MessageId: "uuid-1", ContentType: "application/json", Priority: 3, Body: []byte(`{"a":[1]}`),
		Headers: amqp.Table{"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", "nested": amqp.Table{"n": int32(1)}},
	}))
	message := s.read("messages").follow("no rate")
	for _, want := range []string{
		"Stack main.charge() main.go:12", "Queue work Topic orders Handler ship Attempts 3", "Message ID uuid-1",
		"Trace ID 4bf92f3577b34da6a3ce929d0e0e4736", "content-type application/json", "priority 3", `nested {"n":1}`,
		"First attempt failed " + failure.FirstAt.Format(time.DateTime), "Parked after 3 attempts " + failedAt.Format(time.DateTime),
		`{ "a": [ 1 ] }`,
	} {
		assert.Contains(t, message.text, want)
	}
	assert.Contains(t, message.follow("Text").text, `{"a":[1]}`)
	assert.Contains(t, message.follow("Hex").text, "00000000 7b 22 61 22")
	assert.Equal(t, http.StatusNotFound, s.get("message?id=none").StatusCode)
}

func TestMessageWithNoRecordOfItsFailureIsShown(t *testing.T) {
	s := newScene(t)
	s.Publish("", s.errors, amqp.Publishing{Body: []byte{0, 0xff}})
	message := s.read("./").follow("No error is recorded").follow("No error is recorded")
	assert.Contains(t, message.text, "00000000 00 ff")
	assert.Contains(t, message.text, "Queue unknown queue")
	assert.NotContains(t, message.text, "Trace ID")
}

func TestPagesSayWhatTheyLeftOut(t *testing.T) {
	t.Run("messages", func(t *testing.T) {
		s := newScene(t)
		s.config.MaxMessages = 3
		s.parkOrders(5)
		list := s.read("messages")
		assert.Contains(t, list.text, "2 messages left out. The console holds the first 3")
		list.press("Drop").press("Drop 3 messages").outcome()
		assert.Equal(t, []int{4, 3}, s.get("messages").press("Read again").await("order 4").orders())
	})
	t.Run("bytes", func(t *testing.T) {
		s := newScene(t)
		s.config.MaxBytes = 1
		s.parkOrders(5)
		assert.Contains(t, s.read("./").text, "4 messages left out")
	})
	t.Run("the end of a body", func(t *testing.T) {
		s := newScene(t)
		body := "x" + strings.Repeat("é", 600_000) + "needle"
		s.park("too long", body)
		assert.Contains(t, s.read("messages?body=needle").text, "1 large message searched in part")
		message := s.get("messages").follow("too long")
		assert.Contains(t, message.text, "These are the first 1024 KiB")
		assert.Contains(t, message.text, "xééé", "it is still text")
		message.press("Replay").press("Replay").outcome()
		require.True(t, bytes.Equal([]byte(body), s.Take(s.work, 1)[0].Body))
	})
}

func TestPollRepeatsNoSearchWhileTheSnapshotIsTheSame(t *testing.T) {
	s := newScene(t)
	s.parkOrders(1)
	list := s.read("messages")
	_, version, _ := strings.Cut(list.html, `data-version="`)
	version, _, _ = strings.Cut(version, `"`)
	assert.Empty(t, s.do(http.MethodGet, "messages", url.Values{}, "Console-Version", version).orders())
	assert.Equal(t, []int{0}, s.do(http.MethodGet, "messages", url.Values{}, "Console-Version", "old").orders())
}
