package consumer

import (
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/keylog"
)

// Intakes says how the subscription stands with the broker.
func (s *Subscription) Intakes() []health.Intake {
	intakes := []health.Intake{s.main.describe()}
	// The reader handles nothing, so a replica without a partition stands by.
	intakes[0].Standby = intakes[0].Standby || s.Queue.Partitions > 0
	intakes[0].Held = s.heldKeys()
	for _, f := range s.partitions.activeFeeds() {
		intake := f.describe()
		intake.OfPartitions = s.keyLog.Load().Layout().Partitions
		intakes = append(intakes, intake)
	}
	return intakes
}

func (s *Subscription) heldKeys() *health.HeldKeys {
	log := s.keyLog.Load()
	if log == nil {
		return nil
	}
	held := &health.HeldKeys{}
	for _, hold := range log.Holds() {
		if hold.State == keylog.Parked || hold.State == keylog.Waiting || hold.State == keylog.Replayed {
			if held.Count++; held.Count == 1 {
				held.Since = hold.Since
			}
		}
	}
	if held.Count == 0 && s.Queue.HoldKeys == 0 {
		return nil
	}
	return held
}

func (f *feed) describe() health.Intake {
	intake := health.Intake{Queue: f.Queue.Queue, Standby: f.standingBy.Load(), Down: f.health() != nil}
	if n := f.current.Load(); n != nil {
		intake.HasConsumer = f.name == f.Queue.Queue && !n.channel.IsClosed()
		// Only a delivery tells a single active consumer that it is the one.
		intake.Standby = f.Queue.HasSingleActiveConsumer() && !f.isLocked() && !n.receivedAny.Load()
	}
	return intake
}
