// Package presetv3 is package preset for watermill-amqp v3. Settings, options and everything else come from there.
//
//	rabbit, err := presetv3.New(amqp.NewDurableQueueConfig(uri), preset.DefaultSettings(), logger)
//	if err != nil {
//		return err
//	}
//	defer rabbit.Close()
//
//	sub, err := amqp.NewSubscriber(rabbit.Config(), logger) // or: rabbit.NewSubscriber()
//	router.AddMiddleware(rabbit.Middleware)
package presetv3

import (
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/preset"
)

// Preset is a [preset.Preset] that takes and returns v3's amqp.Config.
type Preset struct {
	inner  *preset.Preset
	config amqp.Config
}

// New is [preset.New].
func New(config amqp.Config, settings preset.Settings, logger watermill.LoggerAdapter, options ...preset.Option) (*Preset, error) {
	inner, err := preset.New(toV2(config), settings, logger, options...)
	if err != nil {
		return nil, err
	}
	return &Preset{inner: inner, config: config}, nil
}

// Definitions is [preset.Definitions].
func Definitions(config amqp.Config, settings preset.Settings, topics []string, options ...preset.Option) ([]byte, error) {
	return preset.Definitions(toV2(config), settings, topics, options...)
}

// Config is [preset.Preset.Config].
func (p *Preset) Config() amqp.Config { return fromV2(p.inner.Config(), p.config) }

// ConfigFor is [preset.Preset.ConfigFor].
func (p *Preset) ConfigFor(config amqp.Config) amqp.Config {
	return fromV2(p.inner.ConfigFor(toV2(config)), config)
}

// Middleware is [preset.Preset.Middleware].
func (p *Preset) Middleware(h message.HandlerFunc) message.HandlerFunc { return p.inner.Middleware(h) }

// NewSubscriber is [preset.Preset.NewSubscriber].
func (p *Preset) NewSubscriber() (*preset.Subscriber, error) { return p.inner.NewSubscriber() }

// NewSubscriberFor is [preset.Preset.NewSubscriberFor].
func (p *Preset) NewSubscriberFor(config amqp.Config) (*preset.Subscriber, error) {
	return p.inner.NewSubscriberFor(toV2(config))
}

// Health is [preset.Preset.Health].
func (p *Preset) Health() error { return p.inner.Health() }

// Pause is [preset.Preset.Pause].
func (p *Preset) Pause(handler string) { p.inner.Pause(handler) }

// Resume is [preset.Preset.Resume].
func (p *Preset) Resume(handler string) { p.inner.Resume(handler) }

// ParkProbe is [preset.Preset.ParkProbe].
func (p *Preset) ParkProbe(handler string) bool { return p.inner.ParkProbe(handler) }

// Close is [preset.Preset.Close].
func (p *Preset) Close() error { return p.inner.Close() }
