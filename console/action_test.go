package console_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/console"
	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
)

func TestReplaySendsWhatWasConfirmedAndNothingNewer(t *testing.T) {
	s := newScene(t)
	s.parkOrders(6)
	question := s.read("messages?q=stock").press("Replay")
	assert.Contains(t, question.text, "Replay 2 messages?")
	assert.Contains(t, question.text, "Nothing reads work")
	assert.Zero(t, s.Depth(s.work))

	s.park("order 99: out of stock", "newer")
	s.get("messages").press("Read again").await("order 99")
	report := question.press("Replay 2 messages").outcome()
	assert.Contains(t, report.text, "Replayed 2 messages")
	assert.Contains(t, report.text, "Nothing reads work")
	assert.Equal(t, []string{`{"order":2}`, `{"order":5}`}, s.takeBodies(s.work, 2))
	assert.Equal(t, []int{99}, report.follow("Back to the list").orders())
}

func TestQuestionSaysIfTheListHasChangedSinceItWasShown(t *testing.T) {
	s := newScene(t)
	s.parkOrders(2)
	old := s.read("messages")
	s.park("order 99: new", "")
	old.press("Read again").await("order 99")
	assert.Contains(t, old.press("Drop").text, "You picked 2 messages, and now there are 3")
}

func TestDropTakesOnlyTheTickedMessages(t *testing.T) {
	s := newScene(t)
	s.parkOrders(4)
	list := s.read("messages")
	question := list.press("Drop", "id", list.ids()[0], "id", list.ids()[2])
	assert.Contains(t, question.text, "This cannot be undone")
	assert.Contains(t, question.press("Drop 2 messages").outcome().text, "Dropped 2 messages")
	assert.Equal(t, http.StatusConflict, list.press("Drop", "id", list.ids()[0]).StatusCode, "a tick that is gone does not mean all")
	assert.Equal(t, []string{`{"order":0}`, `{"order":2}`}, s.takeBodies(s.errors, 2))
}

func TestFormThatIsSentTwiceActsOnce(t *testing.T) {
	s := newScene(t)
	// These share an ID, so a second run would find another to take.
	for range 3 {
		s.park("the same", "twin")
	}
	question := s.read("messages").follow("the same").press("Replay")
	var clicks sync.WaitGroup
	for range 5 {
		clicks.Go(func() { question.press("Replay 1 message").outcome() })
	}
	clicks.Wait()
	assert.Contains(t, question.press("Replay 1 message").text, "Replayed 1 message")
	assert.Len(t, s.get("messages").ids(), 2)
	s.Take(s.errors, 2)
	s.Take(s.work, 1)
}

func TestCancelledQuestionCannotBeConfirmed(t *testing.T) {
	s := newScene(t)
	s.parkOrders(1)
	question := s.read("messages").press("Drop")
	question.press("Cancel")
	assert.Contains(t, question.press("Drop 1 message").text, "Cancelled Nothing has been changed")
	s.Take(s.errors, 1)
}

func TestSlowReplayShowsProgressKeepsOthersOutAndCanBeStopped(t *testing.T) {
	s := newScene(t)
	s.parkOrders(5)
	events := make(chan console.Event, 2)
	s.config.Audit = func(e console.Event) { events <- e }
	s.config.User = func(*http.Request) string { return "ada" }
	list := s.read("messages")
	question := list.press("Replay")
	for _, rate := range []string{"fast", "-1", "0", "NaN", "Inf"} {
		assert.Contains(t, question.press("Replay 5", "rate", rate).text, "The rate must be a number above 0")
	}
	running := question.press("Replay 5", "rate", "0.001").await("1 of 5 done")
	begun := testbroker.Receive(t, events)
	assert.Equal(t, console.Event{Action: console.Replay, User: "ada", Queue: s.errors, IDs: begun.IDs}, begun)
	assert.ElementsMatch(t, list.ids(), begun.IDs)

	assert.Contains(t, s.get("./").text, "An action is running")
	refused := list.press("Drop").press("Drop 5")
	assert.Equal(t, http.StatusConflict, refused.StatusCode)
	assert.Contains(t, refused.text, "Not started")
	assert.Equal(t, running.Request.URL, refused.follow("Watch that action").Request.URL)

	report := running.press("Stop").outcome()
	assert.Contains(t, report.text, "Replayed 1 of 5 messages")
	assert.Contains(t, report.text, "4 not reached It was stopped")
	assert.Equal(t, []int{4, 3, 2, 1}, s.get("messages").orders())
	s.Take(s.errors, 4)
	s.Take(s.work, 1)
	ended := testbroker.Receive(t, events)
	assert.True(t, ended.Ended)
	assert.Equal(t, 1, ended.Done)
	assert.ErrorIs(t, ended.Err, context.Canceled)
}

func TestReportSaysWhatWasKeptAndWhy(t *testing.T) {
	s := newScene(t)
	s.park("taken by somebody else", "")
	s.park("sound", "")
	orphan := s.failure("its queue is gone")
	orphan.Queue = s.Name("renamed")
	s.Publish("", s.errors, parked(orphan, amqp.Delivery{}), amqp.Publishing{Body: []byte("no origin")})
	question := s.read("messages").press("Replay")
	assert.Contains(t, question.text, "renamed does not exist")
	assert.Contains(t, question.text, "No queue is recorded for 1 message")
	s.Do(func(channel *amqp.Channel) error {
		_, _, err := channel.Get(s.errors, true)
		return err
	})

	report := question.press("Replay 4").outcome()
	for _, want := range []string{"Replayed 1 of 4 messages", "1 kept No such queue", "1 kept The origin queue is not recorded", "1 gone"} {
		assert.Contains(t, report.text, want)
	}
	assert.Contains(t, report.follow("See it").text, "its queue is gone")

	assert.Contains(t, s.get("messages").press("Replay").press("Replay 2", "to", s.work).outcome().text, "Replayed 2 messages")
	s.Take(s.work, 3)
}

func TestActionThatCannotReachTheBrokerSaysSo(t *testing.T) {
	s := newScene(t)
	proxy := testbroker.NewProxy(t, s.URL)
	s.config.URL = proxy.URL
	s.parkOrders(2)
	list := s.read("messages")
	proxy.Down()
	for _, verb := range []string{"Replay", "Drop", "Export"} {
		report := list.press(verb).press(verb + " 2").outcome()
		assert.Contains(t, report.text, "It could not be finished")
		assert.Contains(t, report.text, "2 not reached")
		assert.NotContains(t, report.text, "Download")
	}
	assert.Len(t, s.get("messages").ids(), 2)
}

func TestExportDownloadsAFileThatImports(t *testing.T) {
	s := newScene(t)
	s.parkOrders(6)
	file := s.read("messages?q=stock").press("Export").press("Export 2").outcome().follow("Download")
	assert.Regexp(t, "^attachment; filename="+s.errors+`-\d{8}-\d{6}-\w{4}\.jsonl$`, file.Header.Get("Content-Disposition"))
	s.Take(s.errors, 6)

	queue, err := errorqueue.Open(t.Context(), errorqueue.Config{URL: s.URL, Queue: s.errors})
	require.NoError(t, err)
	defer queue.Close()
	_, err = queue.Import(t.Context(), strings.NewReader(file.html), errorqueue.ImportOptions{})
	require.NoError(t, err)
	assert.Equal(t, []string{`{"order":2}`, `{"order":5}`}, s.takeBodies(s.errors, 2))
}

func TestOldQuestionsAreForgottenButARunningActionIsNot(t *testing.T) {
	s := newScene(t)
	s.parkOrders(2)
	list := s.read("messages")
	running := list.press("Replay").press("Replay", "rate", "0.001")
	old := list.press("Drop")
	for range 50 {
		list.press("Drop")
	}
	assert.Contains(t, old.press("Drop").text, "no longer known")
	running.press("Stop").outcome()
}

func TestEditShowsItsChangesAndLeavesAHistory(t *testing.T) {
	s := newScene(t)
	s.config.User = func(*http.Request) string { return "ada" }
	s.park("no such currency", `{"sum":1.50,"currency":"EURO"}`)
	editor := s.read("messages").follow("no such currency").follow("Edit")
	typed := func(currency string) string { return "{\r\n  \"sum\": 1.50,\r\n  \"currency\": " + currency + "\r\n}" }
	assert.Contains(t, editor.press("Review", "body", typed(`"EURO"`)).text, "Nothing has been changed")

	broken := editor.press("Review", "body", typed("EUR"))
	assert.Contains(t, broken.text, "The new body is not valid JSON. Line 3")
	assert.Contains(t, broken.text, "Replay it anyway")
	assert.Contains(t, broken.follow("Edit again").text, `"currency": EUR }`)

	question := editor.press("Review", "body", typed(`"EUR"`))
	assert.Contains(t, question.html, `<del>  &#34;currency&#34;: &#34;EUR<mark>O</mark>&#34;</del><ins>  &#34;currency&#34;: &#34;EUR&#34;</ins>`)
	assert.NotContains(t, question.text, "not valid")
	question.press("Replay").outcome()
	replayed := s.Take(s.work, 1)[0]
	assert.Equal(t, `{"sum":1.50,"currency":"EUR"}`, string(replayed.Body))
	s.AwaitDepth(s.errors, 0)

	s.Publish("", s.errors, parked(s.failure("no such account"), replayed))
	again := s.get("messages").press("Read again").await("replayed 1×").follow("no such account")
	assert.Regexp(t, "First failed in work .* no such currency Edited and replayed by ada", again.text)
}

func TestEditChangesOnlyWhatThePersonChanged(t *testing.T) {
	for name, test := range map[string]struct{ body, typed, want string }{
		"line feeds":       {"a\nb\n", "a\r\nc\r\n", "a\nc\n"},
		"carriage returns": {"a\r\nb", "a\r\nc", "a\r\nc"},
		"spaced JSON":      {`{"a": 1}`, `{"a": 2}`, `{"a": 2}`},
		"markup in JSON":   {`{"a":"<"}`, "{\r\n  \"a\": \"<&\\u00e9\"\r\n}", `{"a":"<&\u00e9"}`},
		"emptied":          {"a", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.park("wrong", test.body)
			s.read("messages").follow("wrong").follow("Edit").press("Review", "body", test.typed).press("Replay").outcome()
			assert.Equal(t, []string{test.want}, s.takeBodies(s.work, 1))
		})
	}
}

func TestEditRefusesABodyThatABrowserWouldDamage(t *testing.T) {
	s := newScene(t)
	for _, body := range []string{"\x00\x01", "a\r\nb\n", "a\rb", strings.Repeat("x", 300_000)} {
		s.park("wrong", body)
	}
	ids := s.read("messages").ids()
	require.Len(t, ids, 4)
	for _, id := range ids {
		assert.Contains(t, s.get("message?id="+id).text, "cannot be edited here")
		assert.Equal(t, http.StatusConflict, s.do(http.MethodPost, "edit", map[string][]string{"id": {id}, "body": {"x"}}).StatusCode)
	}
}

func TestEditThatCannotBeSentKeepsTheOriginalAndTheText(t *testing.T) {
	s := newScene(t)
	s.park("wrong", "old")
	s.DeleteQueue(s.work)
	report := s.read("messages").follow("wrong").follow("Edit").press("Review", "body", "my new text").press("Replay").outcome()
	assert.Contains(t, report.text, "Nothing was replayed")
	assert.Contains(t, report.follow("Back to your edit").text, "my new text")
	assert.Equal(t, []string{"old"}, s.takeBodies(s.errors, 1))
}

func TestEditThatOutlastsTheSnapshotKeepsItsText(t *testing.T) {
	s := newScene(t)
	s.park("wrong", "old")
	editor := s.read("messages").follow("wrong").follow("Edit")
	s.console.Forget(0)
	again := editor.press("Review", "body", "my new text")
	assert.Contains(t, again.text, "my new text")
	s.read("./")
	editor.press("Review", "body", "my new text").press("Replay").outcome()
	assert.Equal(t, []string{"my new text"}, s.takeBodies(s.work, 1))
}
