package console_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/errorqueue"
)

func (s *scene) hold(key string) {
	headers, _ := s.HoldKey(key, s.errors)
	s.Publish("", s.errors, parked(s.failure("overdrawn"), amqp.Delivery{Headers: headers}))
}

func TestAHeldKeyLeadsToItsMessageWhoseDropReleasesIt(t *testing.T) {
	s := newScene(t)
	s.hold("<ann>")
	keys := s.get("keys").await("1 key, with 2 messages waiting")
	assert.Contains(t, keys.text, "<ann> has 2 messages waiting work parked")

	message := keys.follow("See the message")
	assert.Contains(t, message.text, "holds the key <ann>, with 2 messages waiting behind it")
	question := message.press("Drop")
	assert.Contains(t, question.text, "This releases 1 held key: <ann>. 2 waiting messages will run")
	assert.Contains(t, question.press("Drop 1").outcome().text, "released 1 held key")
}

func TestThePageOfKeysSaysThatItsQueueHasChanged(t *testing.T) {
	s := newScene(t)
	s.get("keys").await("No held key was found")
	s.hold("ann")
	assert.NotContains(t, s.get("keys").await("has changed since it was read").text, "No held key")
}

func TestKeysAreNotShownWhereMessagesAreRedacted(t *testing.T) {
	s := newScene(t)
	s.config.Display = func(*errorqueue.Message) {}
	s.hold("ann@example.com")
	keys := s.get("keys").await("1 key")
	message := keys.follow("See the message")
	for _, shown := range []page{keys, message, message.press("Drop")} {
		assert.NotContains(t, shown.html, "ann@")
	}
}
