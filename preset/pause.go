package preset

import (
	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/text"
)

// Pause stops the router's handler of this name from taking messages, in this process, until [Preset.Resume].
// Running calls finish, and nothing is charged an attempt. A [Subscriber] leaves the queue's messages to other processes meanwhile.
//
// It can be called before the router runs. The preset cannot see the router's handlers, so the pause is
// reported only once a message has reached a handler of this name. Until then the log says that the name is not known.
func (p *Preset) Pause(handler string) {
	p.startSigning.Do(func() { _ = p.background(p.signPauses) })
	if seen := p.pipeline.Handler(handler).Pause(); !seen {
		p.logger.Info("No message has reached a handler of this name, so the pause has no effect until one does",
			watermill.LogFields{"handler_name": text.Line(handler, maxNameLength)})
	}
}

// Resume ends the handler's pause, whether [Preset.Pause] or an outage began it.
func (p *Preset) Resume(handler string) { p.pipeline.Handler(handler).Resume() }

// ParkProbe gets a handler past a message that reports an outage for ever. That message is tried at once and, if it
// fails again, goes to the poison recoverer; the next one is then the probe. It reports false if the handler has no outage.
func (p *Preset) ParkProbe(handler string) bool { return p.pipeline.Handler(handler).ParkProbe() }
