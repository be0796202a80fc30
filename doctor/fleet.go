package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/fleet/view"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/preset"
)

const (
	// Paused means that a work queue's messages wait because somebody has paused it. It is a Warning.
	Paused Kind = "paused"
	// FleetStream means that a stream of the fleet is missing, cut off or trimmed. It is a Warning, since consuming goes on.
	FleetStream Kind = "fleet-stream"
)

func belongsToFleet(queue string, settings *preset.Settings) bool {
	return strings.HasPrefix(queue, transport.Exchange(settings.Fleet.Prefix)+".")
}

// checkFleet looks at the fleet's streams that exist, and misses them if the settings join a fleet.
func (c *check) checkFleet() {
	settings := c.config.Settings.Fleet
	costs := map[transport.Stream]string{
		transport.Orders: "A replica that starts later may not know of a pause or a limit.",
		transport.Log:    "The record of actions has gaps.",
		transport.Roster: "A replica that does not answer may go unnoticed.",
	}
	for _, s := range transport.Streams {
		name := s.Name(settings.Prefix)
		report := func(cause, mend string) {
			c.report(Finding{Kind: FleetStream, Severity: Warning, Queue: name, Cause: cause, Cost: costs[s], Mend: mend})
		}
		const declare = "Start a replica, or import the output of preset.Definitions."
		q, exchange := c.queues[name], c.exchanges[transport.Exchange(settings.Prefix)]
		switch {
		case q == nil && settings.Service == "":
		case q == nil:
			report("It does not exist.", declare)
		case q.Type != stream:
			report("It is not a stream.", "Delete it. "+declare)
		case exchange == nil || !slices.ContainsFunc(exchange.bindings, func(b binding) bool { return b.Destination == name && b.RoutingKey == string(s) }):
			report(fmt.Sprintf("Exchange %q does not lead to it.", transport.Exchange(settings.Prefix)), declare)
		case s != transport.Roster:
			for _, limit := range q.limits("max-age", keyMaxLengthBytes) {
				report(limit.String()+".", "Keep retention away from this stream, as with a policy of a higher priority that has none.")
			}
		}
	}
}

// excusePauses turns the lack of a consumer into a warning where somebody has paused the queue.
// A pause that cannot be found out leaves the danger as it is.
func (c *check) excusePauses(ctx context.Context, api *management) {
	if !slices.ContainsFunc(c.findings, func(f Finding) bool { return f.Kind == NoConsumer }) {
		return
	}
	pauses := map[string]Finding{}
	for _, queue := range pausedInProcess(ctx, api) {
		pauses[queue] = Finding{Cause: "A service has called Pause for its handler.", Mend: "When it is time, have the service call Resume."}
	}
	for _, o := range c.standingOrders(ctx) {
		if o.Action == orders.Pause {
			pauses[o.Queue] = Finding{Cause: printable("It was paused " + view.Order(o) + "."), Mend: "When it is time, run spillway resume."}
		}
	}
	for i, f := range c.findings {
		if pause, isPaused := pauses[f.Queue]; isPaused && f.Kind == NoConsumer {
			pause.Kind, pause.Severity, pause.Queue, pause.Cost = Paused, Warning, f.Queue, "Its messages wait."
			c.findings[i] = pause
		}
	}
}

func pausedInProcess(ctx context.Context, api *management) (queues []string) {
	var connections []struct {
		Properties map[string]any `json:"client_properties"`
	}
	_ = api.get(ctx, api.path("vhosts", "connections"), &connections)
	for _, connection := range connections {
		names, _ := connection.Properties[health.PausedProperty].([]any)
		for _, name := range names {
			queues = append(queues, fmt.Sprint(name))
		}
	}
	return queues
}

func (c *check) standingOrders(ctx context.Context) []fleet.Order {
	prefix := c.config.Settings.Fleet.Prefix
	if c.queues[transport.Orders.Name(prefix)] == nil {
		return nil
	}
	client, err := fleet.New(fleet.Config{URL: c.config.URL, TLS: c.config.TLS, Credentials: c.config.Credentials, Timeout: c.config.Timeout, Prefix: prefix})
	if err != nil {
		return nil
	}
	defer client.Close()
	standing, _ := client.Orders(ctx)
	return standing
}
