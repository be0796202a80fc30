package preset

import (
	"errors"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/health"
)

var errConsumingEnded = errors.New("nothing is subscribed: every subscription has ended")

// Health returns nil if every subscription, on either subscriber, is consuming, no message is stuck, and parking and publishing work.
// Otherwise its error names each queue and cause. It is an error too with neither a subscription nor a Publisher,
// and once all the subscriptions of a router have ended.
//
// It asks nothing of the broker, and so suits a readiness probe. A paused handler and a standby count as healthy.
func (p *Preset) Health() error {
	if p.open.Err() != nil {
		return errPresetClosed
	}
	consuming, publishing := p.subscriptions.Err(), p.publishers.Err()
	if errors.Is(consuming, health.ErrIdle) {
		switch {
		case p.subscriptions.Used() && flow.Closed(p.pipeline.InUse()):
			consuming = errConsumingEnded
		case !errors.Is(publishing, health.ErrIdle):
			consuming = nil // A service may only publish.
		}
	}
	if errors.Is(publishing, health.ErrIdle) {
		publishing = nil
	}
	return errors.Join(consuming, publishing, p.mover.Health(), p.declarer.Health())
}
