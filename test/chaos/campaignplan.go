package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/preset"
)

const (
	fullSize = 1_000_000
	// stallLimit is how long a key may stand still before something must say so.
	stallLimit = 30 * time.Second
	// attemptTimeout ends the bank's wait for a silent database.
	attemptTimeout = 4 * time.Second
	// volleySize is the most faults that strike together.
	volleySize = 3
)

// campaignPlan describes a campaign.
type campaignPlan struct {
	name string
	// nodes is the size of the cluster. There are as many replicas, unless a fault changes that.
	nodes      int
	service    serviceConfig
	messages   int
	mix        mix
	faults     []aimedFault
	stallLimit time.Duration
	// mustFind has the breaches that a control is there to cause.
	mustFind []breach
}

func bankService() serviceConfig {
	c := own(topology.Quorum, concurrency(4), ordered, delayedRetry, withInbox, defaultPause)
	c.Bank = true
	s := &c.Settings
	s.Prefetch, s.Partitions, s.HoldKeys, s.CrashLimit = 600, 6, 100, 3
	s.Retry.AttemptTimeout, s.LazyConnect, s.Fleet.Service = attemptTimeout, true, "bank"
	// With a node down, the broker takes five seconds to delete a held key's queue.
	s.BrokerTimeout = preset.DefaultSettings().BrokerTimeout
	return c
}

// fullCampaign has 510 faults for each million messages.
func fullCampaign(messages int) campaignPlan {
	var faults []aimedFault
	for _, share := range []struct {
		aimedFault
		perMillion int
	}{
		{killNode, 12}, {freezeNode, 20}, {partitionNode, 6}, {alarmNode, 16},
		{cutNode, 40}, {cutAll, 20}, {stallNode, 30}, {blackHoleNode, 20}, {halfOpenNode, 10},
		{killDatabase, 25}, {cutDatabase, 30}, {stallDatabase, 25}, {blackHoleDatabase, 20}, {longSilence, 1},
		{killReplica, 30}, {restartReplica, 35}, {scaleUp, 20}, {scaleDown, 20}, {deploy, 20}, {repartition, 6},
		{pauseFleet, 50}, {limitFleet, 24}, {unbindRoutes, 20}, {deleteRoutes, 10},
	} {
		faults = append(faults, slices.Repeat([]aimedFault{share.aimedFault}, (share.perMillion*messages+fullSize/2)/fullSize)...)
	}
	return campaignPlan{
		name: "bank/cluster", nodes: 3, service: bankService(), messages: messages, faults: faults, stallLimit: stallLimit,
		mix: mix{flaky: 5003, replayable: 7001, malformed: 20_011, crashing: 200_003},
	}
}

func shortCampaign() campaignPlan {
	p := fullCampaign(8000)
	p.mix = mix{flaky: 1009, replayable: 2003, malformed: 4001}
	p.faults = []aimedFault{killNode, cutNode, killDatabase, stallDatabase, killReplica, scaleUp, deploy, pauseFleet}
	return p
}

// controlCampaign has a bank with one mistake for each check.
func controlCampaign() campaignPlan {
	c := bankService()
	c.Careless = true             // It discards what is malformed, and starts its relay late.
	c.Inbox = false               // A posting outlasts its failed attempt.
	c.Settings.HoldKeys = 0       // A key goes on past its parked message.
	c.Settings.DelayedRetry = nil // A flaky message has too few attempts.
	c.Settings.CrashLimit = 0     // That needs held keys.
	return campaignPlan{
		name: "bank/control", nodes: 1, service: c, messages: 1500, mix: mix{flaky: 499, replayable: 101, malformed: 1009},
		stallLimit: lateRelay / 2, mustFind: []breach{lost, effectTwice, outOfOrder, wronglyParked, silentStall},
	}
}

// shot is a fault of a campaign, with all that chance decides about it.
type shot struct {
	step
	targets target
	// victim chooses the node and the replica.
	victim int
}

// volleys puts faults in a random order, and in groups whose targets differ.
func volleys(faults []aimedFault, chance *rand.Rand) (all [][]shot) {
	for _, i := range chance.Perm(len(faults)) {
		s := shot{newStep(faults[i].fault, chance), faults[i].targets, chance.IntN(1 << 20)}
		fits := slices.IndexFunc(all, func(volley []shot) bool { return len(volley) < volleySize && targetsOf(volley)&s.targets == 0 })
		if fits < 0 {
			fits, all = len(all), append(all, nil)
		}
		all[fits] = append(all[fits], s)
	}
	return all
}

func targetsOf(volley []shot) (all target) {
	for _, s := range volley {
		all |= s.targets
	}
	return all
}
