package consumer

import (
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/topology"
)

// Intakes says how the subscription stands with the broker.
func (s *Subscription) Intakes() []health.Intake { return []health.Intake{s.main.describe()} }

func (f *feed) describe() health.Intake {
	intake := health.Intake{Queue: f.Queue.Queue, Standby: f.standingBy.Load(), Down: f.health() != nil}
	if n := f.current.Load(); n != nil {
		intake.HasConsumer = f.name == f.Queue.Queue
		// Only a delivery tells a single active consumer that it is the one.
		intake.Standby = f.Queue.Arguments[topology.SingleActiveConsumer] == true && !n.receivedAny.Load()
	}
	return intake
}
