package publisher

import (
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
)

var errDelayIgnored = errors.New("RabbitMQ cannot hold a message back: publish it through package outbox, which can")

// noteDelay logs the first message that asks for a delay. A message whose time has come, as the outbox sends them, asks for none.
func (p *Publisher) noteDelay(topic string, msg *message.Message) {
	value := msg.Metadata[delay.DelayedUntilKey]
	if value == "" {
		return
	}
	if until, err := time.Parse(time.RFC3339, value); err == nil && time.Until(until) > 0 {
		p.delayNoted.Do(func() {
			p.config.Logger.Error("A message with a delay is published at once", errDelayIgnored,
				watermill.LogFields{"topic": topic, "message_uuid": quotedUUID(msg), "delayed_until": until})
		})
	}
}
