package stock

import (
	"time"

	"github.com/spillway/spillway/internal/flow"
)

// probeForMiddleware is for the stand-in of an undecodable message, which a handler without the middleware would ack.
// Until the middleware has been seen on this channel, the stand-in is nacked in advance, and only shows whether it is there.
// It returns an error, with which the subscriber requeues, if it is not.
func (c *channel) probeForMiddleware(a *arrival) error {
	awaited := c.source.Pipeline.InUse()
	if c.probed {
		awaited = c.guarded
	}
	select {
	case <-awaited:
	case <-c.ended:
	case <-time.After(c.source.Pipeline.RequeuePause()):
	}

	if flow.Closed(c.guarded) {
		return nil
	}
	if c.probed = flow.Closed(awaited); !c.probed {
		return a.NoMiddleware()
	}
	a.Message.Nack()
	return nil
}
