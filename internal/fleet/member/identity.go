package member

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/text"
)

// Identity tells one preset from all others, with or without a fleet.
type Identity struct {
	Service, Version, Host, Instance string
	StartedAt                        time.Time
}

// NewIdentity returns a new one each time. Service and version may be empty.
func NewIdentity(service, version string) Identity {
	host, _ := os.Hostname()
	host = cmp.Or(text.Line(host, 100), "unknown")
	return Identity{
		Service: service, Version: cmp.Or(version, buildVersion()), Host: host, StartedAt: time.Now().UTC(),
		// Containers can share a host name and a process ID, and a process can have several presets.
		Instance: fmt.Sprintf("%s-%d-%s", host, os.Getpid(), strings.ToLower(rand.Text()[:6])),
	}
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return ""
}

// ConsumerTag returns the tag of the preset's consumers. Each has a channel of its own, so they can share one.
func (i Identity) ConsumerTag() string { return "spillway-" + i.Instance }

// Properties returns the client properties of the preset's connections. The user's own are kept, and win.
func (i Identity) Properties(own amqp.Table) amqp.Table {
	properties := amqp.Table{"instance": i.Instance, "host": i.Host}
	if i.Service != "" {
		properties["service"] = i.Service
	}
	if i.Version != "" {
		properties["service_version"] = i.Version
	}
	maps.Copy(properties, own)
	return properties
}
