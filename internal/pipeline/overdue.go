package pipeline

import (
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/text"
)

func logOverdue(logger watermill.LoggerAdapter, o scheduler.Overdue) {
	fields := watermill.LogFields{"queue": o.Queue, "handler_name": o.Handler}
	switch age := o.Age.Round(time.Second); o.Kind {
	case scheduler.Stuck:
		fields["message_uuid"], fields["waiting_behind"] = text.Line(o.ID, 255), o.Behind
		logger.Error("A message is stuck", fmt.Errorf("it has been %s for %s", o.State, age), fields)
	case scheduler.SuspectHeldUp:
		logger.Info("No handler starts until the running ones have ended, because a redelivered message has to run alone", fields)
	case scheduler.BatchHeldUp:
		logger.Error("A batch is held up, and runs without a slot",
			fmt.Errorf("none was free for %s: middleware after Spillway's may let fewer messages through at once than a batch holds", age), fields)
	}
}
