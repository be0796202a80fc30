package presetv3

import (
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"

	"github.com/spillway/spillway/preset"
)

// NewPublisher is [preset.Preset.NewPublisher].
func (p *Preset) NewPublisher() (*preset.Publisher, error) { return p.inner.NewPublisher() }

// NewPublisherFor is [preset.Preset.NewPublisherFor].
func (p *Preset) NewPublisherFor(config amqp.Config) (*preset.Publisher, error) {
	return p.inner.NewPublisherFor(toV2(config))
}
