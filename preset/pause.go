package preset

// Pause stops the router's handler of this name from taking messages, in this process, until [Preset.Resume].
// Running calls finish, and nothing is charged an attempt. A [Subscriber] leaves the queue's messages to other processes meanwhile.
//
// It can be called before the router runs. The preset cannot see the router's handlers, so a name that none of them has pauses nothing.
func (p *Preset) Pause(handler string) { p.pipeline.Breaker(handler).Pause() }

// Resume ends the handler's pause, whether [Preset.Pause] or an outage began it.
func (p *Preset) Resume(handler string) { p.pipeline.Breaker(handler).Resume() }

// ParkProbe gets a handler past a message that reports an outage for ever. That message is tried at once and, if it
// fails again, goes to the poison recoverer; the next one is then the probe. It reports false if the handler has no outage.
func (p *Preset) ParkProbe(handler string) bool { return p.pipeline.Breaker(handler).ParkProbe() }
