package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
)

// stragglerWait follows the last expected answer. A replica that has just started is not yet in the roster.
const stragglerWait = 50 * time.Millisecond

type reply = orders.Answer[Replica]

// ask puts a question to every replica. It returns a reply for each, which for a silent replica is made from its announcement.
func (c *Client) ask(ctx context.Context, order *orders.Order, wait time.Duration) ([]reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	question := orders.Question{ID: rand.Text(), Order: order}
	inbox, err := c.bus.Listen(ctx, transport.To(question.ID))
	if transport.IsMissing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// An inbox that is full refuses the question, and the others have it all the same.
	if err := c.bus.Send(ctx, transport.Everyone, question)(); errors.Is(err, broker.ErrUnroutable) {
		wait = 0 // No replica has an inbox, and only the roster can tell of any.
	} else if err != nil && !errors.Is(err, broker.ErrNacked) {
		return nil, err
	}
	deadline := time.After(wait)
	silent, err := c.connected(ctx, question)
	if err != nil && (wait > 0 || !transport.IsMissing(err)) {
		c.warn(fmt.Errorf("a replica that does not answer may go unnoticed: %w", err))
	}
	// Some replica has an inbox. If the roster names none, only the deadline ends the wait.
	knowsAll := len(silent) > 0

	replies := map[string]reply{}
	for isLate := false; ; {
		var quiet <-chan time.Time
		if isLate || knowsAll && len(silent) == 0 {
			quiet = time.After(stragglerWait)
		}
		select {
		case d, ok := <-inbox.Deliveries:
			if !ok {
				return nil, fmt.Errorf("the answers were cut off: %w", inbox.Err())
			}
			var r reply
			if err := transport.Decode(d, &r); err != nil {
				c.ignore(err)
				continue
			}
			r.Replica.Instance = r.Instance
			replies[r.Instance] = r
			delete(silent, r.Instance)
		case <-deadline:
			// Answers that came while the roster was read are still to be taken.
			isLate = true
		case <-quiet:
			for instance, a := range silent {
				replies[instance] = silentReply(a)
			}
			return slices.SortedFunc(maps.Values(replies), func(a, b reply) int {
				return cmp.Or(cmp.Compare(a.Replica.Service, b.Replica.Service), cmp.Compare(a.Instance, b.Instance))
			}), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// connected returns those in the roster that still have an inbox, or have lately said that they cannot open theirs.
// It finds that out by sending each the question,
// which the broker returns if the replica has gone. That also reaches a replica whose inbox is newer than the first sending.
func (c *Client) connected(ctx context.Context, question orders.Question) (map[string]orders.Announcement, error) {
	roster := map[string]orders.Announcement{}
	if err := c.bus.ReadRecent(ctx, transport.Roster, orders.RosterAge, func(d amqp.Delivery) {
		var a orders.Announcement
		if err := transport.Decode(d, &a); err != nil {
			c.ignore(err)
			return
		}
		roster[a.Instance] = a
	}); err != nil {
		return nil, err
	}
	confirms := map[string]func() error{}
	for instance := range roster {
		confirms[instance] = c.bus.Send(ctx, transport.To(instance), question)
	}
	for instance, confirmed := range confirms {
		if errors.Is(confirmed(), broker.ErrUnroutable) && !roster[instance].LacksInbox(time.Now()) {
			delete(roster, instance)
		}
	}
	return roster, nil
}

func silentReply(a orders.Announcement) reply {
	replica := Replica{Service: a.Service, Version: a.Version, Instance: a.Instance, Host: a.Host, Silent: true, FleetError: a.InboxError, Queues: []Queue{}}
	for _, name := range a.Queues {
		replica.Queues = append(replica.Queues, Queue{Queue: name, State: Unknown})
	}
	return reply{Instance: a.Instance, Replica: replica}
}

func (c *Client) ignore(cause error) { c.warn(fmt.Errorf("ignored: %w", cause)) }
