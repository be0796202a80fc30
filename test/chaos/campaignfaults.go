package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spillway/spillway/fleet"
)

// target is a set of things that a fault breaks. Each takes one fault at a time, so the cluster keeps its majority.
type target int

const (
	aNode target = 1 << iota
	theNetwork
	theDatabase
	theReplicas
	theOrders
	theTopology
)

// aimedFault is a fault as a campaign uses it.
type aimedFault struct {
	fault
	targets target
}

// Faults of the cluster, and of the way there.
var (
	killNode      = aimedFault{killBroker.lasting("kill a node", 0, time.Second), aNode}
	freezeNode    = aimedFault{freeze.lasting("freeze a node", time.Second/2, 4*time.Second), aNode}
	partitionNode = aimedFault{partition.lasting("partition a node from the cluster", 2*time.Second, 5*time.Second), aNode}
	alarmNode     = aimedFault{memoryAlarm.lasting(memoryAlarm.name, time.Second/2, 3*time.Second), aNode}
	halfOpenNode  = aimedFault{halfOpen, aNode | theNetwork}

	cutAll        = aimedFault{cut.lasting("cut all connections", 0, time.Second), theNetwork}
	cutNode       = aimedFault{cut.lasting("cut a node's connections", 0, 2*time.Second).on(linkToNode), theNetwork}
	stallNode     = aimedFault{stall.lasting("stall a node's connections", time.Second/2, 4*time.Second).on(linkToNode), theNetwork}
	blackHoleNode = aimedFault{blackHole.lasting("black-hole a node's connections", time.Second/2, 3*time.Second).on(linkToNode), theNetwork}

	unbindRoutes = aimedFault{fault{name: unbind.name, inject: insist(unbind.inject)}, theTopology}
	deleteRoutes = aimedFault{fault{name: deleteExchanges.name, inject: insist(deleteExchanges.inject)}, theTopology}
)

// Faults of the database.
var (
	killDatabase = aimedFault{fault{
		name: "kill the database", longest: time.Second,
		inject: func(_ context.Context, b *blow) error {
			b.campaign.postgres.Kill()
			return nil
		},
		repair: insist(func(_ context.Context, b *blow) error { return b.campaign.postgres.Start() }),
	}, theDatabase}
	cutDatabase       = aimedFault{cut.lasting("cut the database's connections", 0, time.Second).on(linkToDatabase), theDatabase}
	stallDatabase     = aimedFault{stall.lasting("stall the database", time.Second/2, attemptTimeout+time.Second).on(linkToDatabase), theDatabase}
	blackHoleDatabase = aimedFault{blackHole.lasting("black-hole the database", time.Second/2, attemptTimeout+time.Second).on(linkToDatabase), theDatabase}
	// This stall is sure to need a report.
	longSilence = aimedFault{blackHoleDatabase.lasting("silence the database for long", stallLimit+time.Second, stallLimit+2*time.Second), theDatabase}
)

// What an orchestrator does.
var (
	killReplica    = aimedFault{killConsumer.lasting("kill a replica", 0, time.Second), theReplicas}
	restartReplica = aimedFault{restartConsumer.lasting("restart a replica", 0, time.Second), theReplicas}

	scaleUp = aimedFault{fault{
		name: "scale up by two, and back", shortest: time.Second, longest: 4 * time.Second,
		inject: inTurn(addReplica, addReplica), repair: inTurn(removeReplica, removeReplica),
	}, theReplicas}
	scaleDown = aimedFault{fault{
		name: "scale down by two, and back", shortest: time.Second, longest: 4 * time.Second,
		inject: scaleUp.repair, repair: scaleUp.inject,
	}, theReplicas}

	deploy      = aimedFault{fault{name: "deploy, one replica after another", inject: replaceReplicas}, theReplicas}
	repartition = aimedFault{fault{
		name: "deploy another number of partitions",
		inject: func(ctx context.Context, b *blow) error {
			partitions := &b.campaign.release.Settings.Partitions
			*partitions = map[int]int{6: 4, 4: 7, 7: 6}[*partitions]
			return replaceReplicas(ctx, b)
		},
	}, theReplicas}
)

// What an operator orders.
var (
	pauseFleet = aimedFault{fault{
		name: "pause the fleet", longest: 2 * time.Second,
		inject: ordering(func(ctx context.Context, c *fleet.Client, o fleet.Options) (fleet.Result, error) {
			return c.Pause(ctx, workQueue, o)
		}),
		repair: ordering(func(ctx context.Context, c *fleet.Client, _ fleet.Options) (fleet.Result, error) {
			return c.Resume(ctx, workQueue, fleet.Options{})
		}),
	}, theOrders}
	limitFleet = aimedFault{fault{
		name: "limit the fleet", shortest: time.Second / 2, longest: 2 * time.Second,
		inject: ordering(func(ctx context.Context, c *fleet.Client, o fleet.Options) (fleet.Result, error) {
			return c.Limit(ctx, workQueue, 30, o)
		}),
		repair: ordering(func(ctx context.Context, c *fleet.Client, _ fleet.Options) (fleet.Result, error) {
			return c.Limit(ctx, workQueue, 0, fleet.Options{})
		}),
	}, theOrders}
)

// on narrows a network fault to one proxy.
func (f fault) on(link func(*blow) *proxy) fault {
	f.inject = inTurn(func(_ context.Context, b *blow) error {
		b.links = []*proxy{link(b)}
		return nil
	}, f.inject)
	return f
}

func linkToNode(b *blow) *proxy     { return b.proxies[slices.Index(b.brokers, b.node)] }
func linkToDatabase(b *blow) *proxy { return b.campaign.databaseProxy }

// insist repeats an action that another fault can get in the way of.
func insist(act action) action {
	return func(ctx context.Context, b *blow) error {
		return retry(ctx, "a fault to get through", func() error { return act(ctx, b) })
	}
}

func addReplica(ctx context.Context, b *blow) error    { return b.addConsumer(ctx, b.campaign.release) }
func removeReplica(ctx context.Context, b *blow) error { return b.removeConsumer(ctx) }

func replaceReplicas(ctx context.Context, b *blow) error {
	return inTurn(slices.Repeat([]action{addReplica, removeReplica}, len(b.consumers))...)(ctx, b)
}

// ordering stores an order, which a replica that cannot be reached obeys later.
func ordering(give func(context.Context, *fleet.Client, fleet.Options) (fleet.Result, error)) action {
	return insist(func(ctx context.Context, b *blow) error {
		return b.campaign.withFleet(func(client *fleet.Client) error {
			// A try that has timed out can still arrive, after the order that ends it.
			if _, err := give(ctx, client, fleet.Options{For: stallLimit / 2}); !errors.Is(err, fleet.ErrNotObeyed) {
				return err
			}
			return nil
		})
	})
}
