package console_test

import (
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/testbroker"
)

func TestQuestionAboutAFewMessagesNamesThem(t *testing.T) {
	s := newScene(t)
	s.parkOrders(12)
	list := s.read("messages")

	few := list.press("Drop", "id", list.ids()[0])
	assert.Contains(t, few.text, "order 11: out of stock "+list.ids()[0]+" work uuid-11")
	assert.NotContains(t, few.text, "Nothing was ticked")
	assert.Contains(t, list.press("Drop").text, "Nothing was ticked, so this is the whole list")
}

func TestQuestionSaysWhatHasChangedUnderIt(t *testing.T) {
	s := newScene(t)
	s.parkOrders(2)
	old := s.read("messages")
	question := old.press("Drop")
	assert.NotContains(t, question.text, "has changed")

	old.press("Drop", "id", old.ids()[0]).press("Drop 1").outcome()
	s.park("order 99: new", "")
	again := s.get(question.Request.URL.String())
	assert.Contains(t, again.text, "1 of these has left the queue")
	assert.Regexp(t, "The queue has changed since it was read.* now holds 2 messages", again.text)

	old.press("Read again").await("order 99")
	assert.Contains(t, old.press("Drop").text, "You picked 2 messages, and these are not the same ones")
}

func TestReportOfAnExportDropsExactlyWhatIsInTheFile(t *testing.T) {
	s := newScene(t)
	s.parkOrders(2)
	exported := s.read("messages").press("Export").press("Export 2").outcome()
	s.park("order 99: newer", "newer")
	s.get("messages").press("Read again").await("order 99")

	assert.Contains(t, exported.follow("Back to the list").press("Drop").text, "An export holds only 2 of these 3")
	question := exported.press("Drop the 2 exported")
	assert.Contains(t, question.text, "has not been downloaded")
	question.press("Drop 2 messages").outcome()
	assert.Equal(t, []string{"newer"}, s.takeBodies(s.errors, 1))
}

func TestMessageThatAnExportMissedIsNotDroppedWithIt(t *testing.T) {
	s := newScene(t)
	s.park("first", "away")
	s.park("second", "")
	question := s.read("messages").press("Export")
	s.Do(func(channel *amqp.Channel) error {
		_, _, err := channel.Get(s.errors, true)
		return err
	})
	exported := question.press("Export 2").outcome()
	s.park("first", "away")
	s.get("messages").press("Read again").await("first")

	exported.press("Drop the 1 exported").press("Drop 1 message").outcome()

	assert.Equal(t, []string{"away"}, s.takeBodies(s.errors, 1))
}

func TestExportIsKeptAndListedUntilItIsDownloaded(t *testing.T) {
	s := newScene(t)
	s.parkOrders(1)
	list := s.read("messages")
	list.press("Export").press("Export").outcome()
	for range 55 {
		list.press("Export").press("Cancel")
	}
	list.press("Drop").press("Drop").outcome()
	s.console.ForgetAllButExports()

	exports := s.get("./").follow("Exports")
	assert.Regexp(t, "1 message from errors .* kept until", exports.text)
	assert.Contains(t, exports.follow("Download").html, "uuid-0")
	assert.Contains(t, s.get("exports").text, "UTC downloaded")
	s.console.ForgetAllButExports()
	assert.Contains(t, s.get("exports").text, "There are no exports")
}

func TestADownloadedExportIsKeptOnceItsMessagesAreDropped(t *testing.T) {
	s := newScene(t)
	s.parkOrders(1)
	exported := s.read("messages").press("Export").press("Export").outcome()
	exported.follow("Download")

	exported.press("Drop the 1 exported").press("Drop").outcome()
	s.console.ForgetAllButExports()

	assert.Contains(t, exported.follow("Download").html, "uuid-0")
}

func TestAnExportThatUsesUpTheDeliveryLimitKeepsItsFile(t *testing.T) {
	t.Parallel()
	s := newSceneOn(t, testbroker.Shared(t), amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(1)})
	s.parkOrders(2)

	exported := s.read("messages").press("Export").press("Export").outcome()

	assert.Contains(t, exported.text, "their last copy")
	assert.Contains(t, exported.follow("Download").html, "uuid-1")
}

func TestSecondAnswerToAQuestionIsToldSoAndChangesNothing(t *testing.T) {
	s := newScene(t)
	s.parkOrders(3)
	question := s.read("messages").press("Replay")
	running := question.press("Replay 3", "rate", "0.001").await("1 of 3 done")

	for _, late := range []page{question.press("Replay 3", "to", "elsewhere"), question.press("Replay 3", "rate", "fast"), question.press("Cancel")} {
		assert.Equal(t, http.StatusConflict, late.StatusCode)
		assert.Contains(t, late.text, "This was decided already")
		assert.Contains(t, late.follow("See what was done").text, "It goes on if you leave")
	}
	running.press("Stop").outcome()
}

func TestStoppedActionClaimsNothingOfTheRestAndCanBeTriedAgain(t *testing.T) {
	s := newScene(t)
	s.parkOrders(3)
	report := s.read("messages").press("Replay").press("Replay 3", "rate", "0.001").await("1 of 3 done").press("Stop").outcome()
	assert.Contains(t, report.text, "unless somebody else has removed them")
	s.park("order 99: newer", "")
	s.get("messages").press("Read again").await("order 99")

	question := report.press("Try the rest again")
	assert.Contains(t, question.html, `name="rate" value="0.001"`)
	question.press("Replay 2 messages").outcome()
	s.Take(s.work, 3)
	s.Take(s.errors, 1)
}

func TestReportWarnsThatALostBrokerMayBringMessagesBack(t *testing.T) {
	s := newScene(t)
	proxy := testbroker.NewProxy(t, s.URL)
	s.config.URL = proxy.URL
	s.parkOrders(60)
	running := s.read("messages").press("Replay").press("Replay 60", "rate", "1").await("done, at up to")
	testbroker.Eventually(t, "two are replayed", func() bool { return s.Depth(s.work) >= 2 })
	proxy.Down()
	assert.Contains(t, running.outcome().text, "or all, may be back in errors")
}

func TestDuplicatesThatShareAnIDSaySo(t *testing.T) {
	s := newScene(t)
	s.park("the same", "twin")
	s.park("the same", "twin")
	list := s.read("messages")
	assert.Contains(t, list.text, "1 duplicate")
	assert.Contains(t, list.follow("the same").text, "has 1 exact duplicate with the same ID")
}

func TestEditOfAMessageThatHasGoneKeepsItsText(t *testing.T) {
	s := newScene(t)
	s.park("wrong", "old")
	editor := s.read("messages").follow("wrong").follow("Edit")
	question := editor.press("Review", "body", "my new text")
	s.get("messages").press("Drop").press("Drop").outcome()

	for _, p := range []page{question.press("Replay").outcome().follow("Back to your edit"), editor.press("Review", "body", "my new text")} {
		assert.Regexp(t, "your edit cannot be sent.* my new text", p.text)
	}
}

func TestEditOfWhatTheHandlerHasCommittedIsWarnedOfAtEachStep(t *testing.T) {
	s := newScene(t)
	committed := parked(s.failure("cannot publish"), amqp.Delivery{Body: []byte("old")})
	committed.Headers[header.Committed] = "true"
	s.Publish("", s.errors, committed)
	message := s.read("messages").follow("cannot publish")

	for _, p := range []page{message, message.follow("Edit"), message.follow("Edit").press("Review", "body", "new")} {
		assert.Contains(t, p.text, "The handler has already committed")
	}
}

func TestEditKeepsAByteOrderMarkUnlessItIsTickedAway(t *testing.T) {
	s := newScene(t)
	s.park("wrong", "\ufeff[1,]")
	editor := s.read("messages").follow("wrong").follow("Edit")
	assert.Contains(t, editor.press("Review", "body", "[1,]").text, "Nothing has been changed")
	assert.Contains(t, editor.press("Review", "body", "[2,]").text, "not valid JSON. Line 1, column 4")

	editor.press("Review", "body", "[1]", "remove-mark", "on").press("Replay").outcome()

	assert.Equal(t, []string{"[1]"}, s.takeBodies(s.work, 1))
}
