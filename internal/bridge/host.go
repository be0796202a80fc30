package bridge

import (
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
)

// Host is what a preset lends to work that runs on one of its publishers.
type Host struct {
	Logger watermill.LoggerAdapter
	// WatchHealth adds a check to the preset's health, until stop is called.
	WatchHealth func(check func() error) (stop func())
}

// HostOf returns the Host of a *preset.Publisher. Any other publisher has one that does nothing.
var HostOf = func(message.Publisher) Host {
	return Host{Logger: watermill.NopLogger{}, WatchHealth: func(func() error) func() { return func() {} }}
}
