package doctor

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/preset"
)

type role int

const (
	waitQueue role = iota
	sideQueue
	errorQueue
	// deadLetterQueue is the parking queue that the broker fills too, with no confirm.
	deadLetterQueue
	keyList
	heldQueue
	partition
)

// holder is a queue that holds the only copy of a message that has left its work queue, or the list that says where those are.
type holder struct {
	*queue
	role role
	// work names the queue that it serves, unless it is a parking queue.
	work string
}

func (h holder) isParking() bool { return h.role == errorQueue || h.role == deadLetterQueue }

// layout says what the queues of a virtual host are to Spillway.
type layout struct {
	holders map[string]holder
	work    map[string]*queue
	// guessed is set if no queue shows a sign of being a work queue, so that any is taken for one.
	guessed bool
	// others may be work queues, or anybody's.
	others []*queue
	// destinations are the parking queues that should exist, and the ways to them.
	destinations []preset.Destination
	// absent are named in the config, and do not exist.
	absent []string
}

func findLayout(host *virtualHost, config Config) layout {
	t := config.Settings.Topology
	l := layout{holders: findHolders(host, config), work: map[string]*queue{}}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(config.WorkQueues, config.ParkingQueues)))) {
		if host.queues[name] == nil {
			l.absent = append(l.absent, name)
		}
	}

	workNames := config.WorkQueues
	if len(workNames) == 0 {
		workNames = l.recogniseWork(host, config.Settings)
	}
	for _, name := range workNames {
		if _, isHolder := l.holders[name]; host.queues[name] != nil && !isHolder {
			l.work[name] = host.queues[name]
		}
	}
	l.destinations = l.findDestinations(t)

	if len(config.WorkQueues) > 0 {
		l.keepHoldersOf(config)
		return l
	}
	for _, q := range inOrder(host.queues) {
		if _, isHolder := l.holders[q.Name]; !isHolder && l.work[q.Name] == nil && !l.countsReplicas(q) {
			l.others = append(l.others, q)
		}
	}
	return l
}

func findHolders(host *virtualHost, config Config) map[string]holder {
	t := config.Settings.Topology
	errorName := regexp.MustCompile("^" + namePattern(t.Error.Queue) + "$")
	deadLetterName := regexp.MustCompile("^" + namePattern(t.DeadLetter.Queue) + "$")

	holders := map[string]holder{}
	for name, q := range host.queues {
		wait, isWait := topology.ParseWaitName(name)
		sideOf, isSide := strings.CutSuffix(name, topology.SideSuffix)
		forKeys, isForKeys := keyHolder(q)
		switch {
		case isForKeys:
			holders[name] = forKeys
		case isWait && q.setting(keyMessageTTL, fromArgument).isSet() && q.setting(keyDeadLetterExchange, fromArgument).isSet():
			holders[name] = holder{q, waitQueue, wait.Work}
		case isSide && q.Type == topology.Quorum:
			holders[name] = holder{q, sideQueue, sideOf}
		case deadLetterName.MatchString(name):
			holders[name] = holder{queue: q, role: deadLetterQueue}
		case errorName.MatchString(name) || slices.Contains(config.ParkingQueues, name):
			holders[name] = holder{queue: q, role: errorQueue}
		}
	}
	return holders
}

// recogniseWork names the queues that show a sign of being consumed through Spillway.
func (l *layout) recogniseWork(host *virtualHost, settings *preset.Settings) []string {
	t := settings.Topology
	signs := map[string]bool{}
	for _, h := range l.holders {
		signs[h.work] = true
	}
	if retry := host.exchanges[t.RetryExchange]; t.RetryExchange != "" && retry != nil {
		for _, b := range retry.bindings {
			signs[b.Destination] = signs[b.Destination] || b.RoutingKey == b.Destination
		}
	}

	var recognised, rest []string
	for name, q := range host.queues {
		_, configured := settings.Queues[name]
		hasOwn := func(d preset.Destination) bool {
			return strings.Contains(d.Queue, topology.QueuePlaceholder) && host.queues[expand(d, name).Queue] != nil
		}
		switch _, isHolder := l.holders[name]; {
		case isHolder, belongsToFleet(name, settings):
		case signs[name] || configured || host.exchanges[topology.ReturnExchange(name)] != nil ||
			hasOwn(t.Error) || hasOwn(t.DeadLetter) || q.deadLettersTo(expand(t.DeadLetter, name)):
			recognised = append(recognised, name)
		default:
			rest = append(rest, name)
		}
	}
	if len(recognised) > 0 || !slices.ContainsFunc(inOrder(l.holders), holder.isParking) {
		return recognised
	}
	// A queue that was there before Spillway shows no sign, but something has declared the parking queues.
	l.guessed = true
	deadLetterQueues := host.deadLetterQueues()
	return slices.DeleteFunc(rest, func(name string) bool { return deadLetterQueues[name] || host.queues[name].Exclusive })
}

func (l *layout) findDestinations(t preset.Topology) []preset.Destination {
	var destinations []preset.Destination
	seen := map[preset.Destination]bool{}
	for _, template := range []preset.Destination{t.Error, t.DeadLetter} {
		for _, work := range slices.Sorted(maps.Keys(l.work)) {
			if d := expand(template, work); !seen[d] {
				seen[d] = true
				destinations = append(destinations, d)
			}
		}
		_, exists := l.holders[template.Queue]
		if isFixed := expand(template, "") == template; isFixed && exists && !seen[template] {
			seen[template] = true
			destinations = append(destinations, template)
		}
	}
	return destinations
}

// keepHoldersOf drops those that serve other work queues than the configured ones, unless they are named themselves.
func (l *layout) keepHoldersOf(config Config) {
	parking := byName(l.destinations, func(d preset.Destination) string { return d.Queue })
	maps.DeleteFunc(l.holders, func(name string, h holder) bool {
		_, isDestination := parking[name]
		isNamed := slices.Contains(config.ParkingQueues, name) || slices.Contains(config.WorkQueues, name)
		return !isDestination && !isNamed && !slices.Contains(config.WorkQueues, h.work)
	})
}

func (l *layout) queuesInScope() []*queue {
	queues := inOrder(l.work)
	for _, h := range inOrder(l.holders) {
		queues = append(queues, h.queue)
	}
	return queues
}

func (l *layout) waitQueues() (names []string) {
	for _, h := range inOrder(l.holders) {
		if h.role == waitQueue {
			names = append(names, h.Name)
		}
	}
	return names
}

func expand(d preset.Destination, work string) preset.Destination {
	fill := func(name string) string { return strings.ReplaceAll(name, topology.QueuePlaceholder, work) }
	return preset.Destination{Exchange: fill(d.Exchange), RoutingKey: fill(d.RoutingKey), Queue: fill(d.Queue)}
}

// namePattern matches a parking queue's name from the settings, for any work queue.
func namePattern(template string) string {
	return strings.ReplaceAll(regexp.QuoteMeta(template), regexp.QuoteMeta(topology.QueuePlaceholder), ".+")
}
