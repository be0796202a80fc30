package pipeline

import (
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/text"
)

// A refused message is sent again so many times, at doubling pauses that start at the requeue pause, or at maxRefusalPause.
const (
	refusalTries    = 4
	maxRefusalPause = time.Second
)

// outlastRefusal sends a message again for a while if err is the broker's nack, and returns the last error.
//
// A quorum queue that is electing a leader answers just as a full one does, and must cost a message no attempt.
// Once a refusal has outlasted the tries, the queue is taken for full, and the next messages do not wait.
func (d *Delivery) outlastRefusal(s *attempt.State, err error, send func() error) error {
	q, pause := d.Queue, min(d.handler.RequeuePause, maxRefusalPause)
	// Held back, messages that are acked already would fill the memory.
	for tries := 0; errors.Is(err, broker.ErrNacked) && !flow.Closed(d.Message.Acked()); tries++ {
		if tries == refusalTries || q.lastingRefusal.Err() != nil {
			q.lastingRefusal.Raise("", err, faultShows)
			break
		}
		q.logger.Info("The broker has refused a message, which is sent again", watermill.LogFields{
			"queue": q.Queue, "message_uuid": text.Line(d.id(), 255), "err": guard.Loggable(err).Error(),
		})
		if !s.Wait(pause << tries) {
			break
		}
		err = send()
	}
	return err
}
