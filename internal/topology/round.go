package topology

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

// checksPerRound is how many parking queues, work queues and queues beside those a routine repair checks, of each.
// Any more take turns, so that an idle service with many queues costs the broker little.
const checksPerRound = 50

// round is what one repair checks.
type round struct {
	endpoints []knownEndpoint
	queues    []string
	full      bool
}

func (d *Declarer) fullRound(context.Context) (round, error) {
	return round{endpoints: d.watched(), queues: d.workQueues(), full: true}, nil
}

// routineRound has what is known to be broken, and what has gone unchecked for longest.
// Every exchange is looked up, since that is cheap and a missing one breaks many endpoints at once.
func (d *Declarer) routineRound(ctx context.Context) (round, error) {
	endpoints, queues := d.watched(), d.workQueues()
	missing, err := d.missingExchanges(ctx, endpoints)
	if err != nil {
		return round{}, err
	}

	due := map[endpointID]bool{}
	taken := map[bool]int{} // by whether it is a parking queue
	oldestFirst := func(a, b knownEndpoint) int { return a.checkedAt.Compare(b.checkedAt) }
	for _, e := range slices.SortedStableFunc(slices.Values(endpoints), oldestFirst) {
		taken[e.Work == ""]++
		due[e.id()] = taken[e.Work == ""] <= checksPerRound || e.broken != nil || e.doubted || missing[e.Exchange]
	}
	return round{
		endpoints: slices.DeleteFunc(endpoints, func(e knownEndpoint) bool { return !due[e.id()] }),
		queues:    queues[:min(len(queues), checksPerRound)],
	}, nil
}

func (d *Declarer) missingExchanges(ctx context.Context, endpoints []knownEndpoint) (map[string]bool, error) {
	missing := map[string]bool{}
	for _, e := range endpoints {
		if _, asked := missing[e.Exchange]; asked || e.Exchange == "" {
			continue
		}
		err := d.ask(ctx, e.lookUpExchange)
		if err != nil && !broker.IsRefusal(err) {
			return nil, fmt.Errorf("cannot check exchange %q: %w", e.Exchange, err)
		}
		if missing[e.Exchange] = broker.HasCode(err, amqp.NotFound); missing[e.Exchange] {
			d.doubtBindingsOf(e.Exchange)
		}
	}
	return missing, nil
}

// watched returns the endpoints that are kept whole, in the order of their repair. Parking queues come first, since the broker
// dead-letters to them unconfirmed. Then come the ways home, since a wait queue that can be reached soon needs them.
func (d *Declarer) watched() []knownEndpoint {
	d.mu.RLock()
	endpoints := slices.Collect(maps.Values(d.endpoints))
	d.mu.RUnlock()
	endpoints = slices.DeleteFunc(endpoints, func(e knownEndpoint) bool {
		return e.err != nil || e.Arguments == nil && e.Exchange == ""
	})
	rank := func(e knownEndpoint) int {
		switch {
		case e.Work == "":
			return 0
		case e.Queue == e.Work:
			return 1
		}
		return 2
	}
	slices.SortFunc(endpoints, func(a, b knownEndpoint) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Exchange, b.Exchange))
	})
	return endpoints
}

// workQueues names the work queues, from the one that has gone unchecked for longest.
func (d *Declarer) workQueues() []string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.SortedFunc(maps.Keys(d.queues), func(a, b string) int { return d.queues[a].checkedAt.Compare(d.queues[b].checkedAt) })
}
