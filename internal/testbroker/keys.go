package testbroker

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
)

// HoldKey leaves what a service does for the queue Name("work") when the message KEY/3 is parked, with two more behind it.
// It returns the headers of that parked message, and the queue of the other two.
func (c *Client) HoldKey(key, parkedIn string) (headers amqp.Table, followers string) {
	c.t.Helper()
	digest := keyhash.Digest(key)
	list, followers := c.Name("work"+topology.KeyLogSuffix), c.Name(topology.HeldName("work", digest))
	plan := topology.NewPlan(topology.Config{}, topology.Work{Queue: c.Name("work")})
	c.DeclareQueue(list, plan.KeyLog().Arguments)
	c.DeclareQueue(followers, plan.Held(digest).Arguments)
	c.Publish("", list, amqp.Publishing{Body: fmt.Appendf(nil,
		`{"hold":{"digest":%q,"key":%q,"message":"culprit","uuid":%q,"state":"parked","since":"2026-03-01T12:00:00Z","destination":%q}}`,
		digest, key, key+"/3", parkedIn)})
	follower := wire.Forward(&amqp.Delivery{Exchange: "events", RoutingKey: "paid"}, c.connection.FrameSize())
	c.Publish("", followers, follower, follower)
	c.AwaitDepth(followers, 2)
	return amqp.Table{header.HeldKey: digest, header.Hold: "culprit"}, followers
}
