package preset

import (
	"slices"
	"time"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/health"
)

// signInterval is how far the sign of a pause can lag behind it.
const signInterval = time.Second

// signPauses runs from the first Pause until Close. A Subscriber that is paused keeps no consumer, so to the doctor
// its service would seem to be down. An idle connection whose client properties name the queues says otherwise, and declares nothing.
func (p *Preset) signPauses() {
	var shown []any
	takeDown := func() {}
	for flow.Sleep(signInterval, p.open.Done()) {
		paused := p.pausedWithoutConsumer()
		if slices.Equal(paused, shown) {
			continue
		}
		takeDown()
		if shown, takeDown = paused, func() {}; len(paused) > 0 {
			dial := p.source.dial.Clone()
			dial.AMQP.Properties = p.identity.Properties(dial.AMQP.Properties)
			dial.AMQP.Properties[health.PausedProperty] = paused
			sign := broker.NewConnection(dial, "paused by hand")
			sign.KeepOpen(p.source.reconnect())
			takeDown = sign.Close
		}
	}
	takeDown()
}

func (p *Preset) pausedWithoutConsumer() (queues []any) {
	intakes := p.intakes.All()
	for _, s := range p.pipeline.Scheduler.Status() {
		if s.HandlerPaused && slices.ContainsFunc(intakes, func(i health.Intake) bool { return i.Queue == s.Queue && !i.HasConsumer }) {
			queues = append(queues, s.Queue)
		}
	}
	return queues
}
