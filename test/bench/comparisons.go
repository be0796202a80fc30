package main

import (
	"fmt"
	"time"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

// comparison describes one table of the report.
type comparison struct {
	title    string
	variants []variant
	// columns follow the name and the rate.
	columns []column

	charted bool
	// onRequest keeps a long comparison out of a full run.
	onRequest bool
}

// variant describes one row. Its function makes one run.
type variant struct {
	name string
	run  func(*broker) (sample, error)
}

// measure runs each variant once in each round. The one that goes first rotates.
func (c comparison) measure(b *broker, rounds int) (table, error) {
	result := table{title: c.title, columns: c.columns, rows: make([]row, len(c.variants))}
	for round := range rounds {
		for turn := range c.variants {
			i := (round + turn) % len(c.variants)
			v := c.variants[i]
			cpuProfiles.nameNext(c.title, v.name, round)
			s, err := v.run(b)
			if err != nil {
				return result, fmt.Errorf("%s: %w", v.name, err)
			}
			result.rows[i] = row{v.name, append(result.rows[i].samples, s)}
		}
	}
	return result, nil
}

// minMessages leaves the smallest run with a message that fails.
const minMessages = 2000

// sizes are the number of messages in a healthy run, and the bytes in a body.
type sizes struct{ messages, body, largeBody int }

const (
	byHandName    = "by hand"
	stockName     = "stock Watermill"
	bareName      = "bare subscriber"
	watermillName = "preset, Watermill's subscriber"
	spillwayName  = "preset, Spillway's subscriber"
)

func comparisons(size sizes) []comparison {
	base := load{messages: size.messages, bodySize: size.body, prefetch: 250}
	small := load{messages: size.messages / 40, bodySize: size.body, prefetch: 1}
	large := load{messages: size.messages / 10, bodySize: size.largeBody, prefetch: 250}
	return append([]comparison{
		{
			title:    "Healthy",
			variants: healthy(base),
			columns: []column{
				rateAgainst(byHandName), rateAgainst(stockName), rateAgainst(bareName), allocationsBeyond(byHandName), goroutines, cpuTime,
			},
			charted: true,
		},
		{
			title:    fmt.Sprintf("Large bodies of %d bytes", size.largeBody),
			variants: healthy(large),
			columns:  []column{rateAgainst(byHandName), rateAgainst(stockName), bodyCopiesBeyond(byHandName, size.largeBody)},
		},
		observing("Observer, Watermill's subscriber", onWatermills, base),
		observing("Observer, Spillway's subscriber", onSpillways, base),
		inAFleet(base),
		parking(base),
		someFailing("Delayed retry, Watermill's subscriber, prefetch 1", onWatermills, small),
		someFailing("Delayed retry, Spillway's subscriber, prefetch 1", onSpillways, small),
		someFailing("Delayed retry, Spillway's subscriber, prefetch 250", onSpillways, base),
		orderByKey(base),
		publishing(publishLoad{messages: size.messages, bodySize: size.body, callers: 64, perCall: 1}),
		publishing(publishLoad{messages: size.messages, bodySize: size.body, callers: 1, perCall: 100}),
		consumeAndPublish(base),
		backlog(base),
	}, keyComparisons(base)...)
}

func healthy(l load) []variant {
	return []variant{
		{byHandName, consuming(l, byHand)},
		{stockName, consuming(l, stock)},
		{bareName, consuming(l, bare)},
		{watermillName, consuming(l, onWatermills(preset.DefaultSettings()))},
		{spillwayName, consuming(l, onSpillways(preset.DefaultSettings()))},
	}
}

func observing(title string, on func(preset.Settings, ...preset.Option) consumer, l load) comparison {
	const baseline = "without"
	hooks := []preset.Option{
		preset.WithClassifier(func(error) bool { return false }),
		preset.WithObserver(func(middleware.Event) {}),
	}
	return comparison{
		title: title,
		variants: []variant{
			{baseline, consuming(l, on(preset.DefaultSettings()))},
			{"with an observer and a classifier", consuming(l, on(preset.DefaultSettings(), hooks...))},
		},
		columns: []column{rateAgainst(baseline), allocationsBeyond(baseline), allocations, goroutines},
	}
}

func parking(l load) comparison {
	l.messages, l.failEvery, l.attempts = l.messages/2, 1, parkingAttempts
	fewer := l
	fewer.messages /= 10 // stock Watermill parks too slowly for more

	settings := preset.DefaultSettings()
	settings.Retry.MaxAttempts, settings.Retry.InitialInterval, settings.Concurrency = parkingAttempts, 0, parkingAtOnce
	return comparison{
		title: fmt.Sprintf("Parking after %d calls", parkingAttempts),
		variants: []variant{
			{byHandName, consuming(l, byHand)},
			{stockName, consuming(fewer, stock)},
			{spillwayName, consuming(l, onSpillways(settings))},
		},
		columns: []column{rateAgainst(byHandName), rateAgainst(stockName), cpuTime},
		charted: true,
	}
}

func someFailing(title string, on func(preset.Settings, ...preset.Option) consumer, l load) comparison {
	const baseline = "none failing"
	failing := l
	failing.failEvery, failing.attempts = 50, 1

	settings := preset.DefaultSettings()
	settings.Retry.MaxAttempts, settings.DelayedRetry = 1, []time.Duration{time.Hour}
	return comparison{
		title:    title,
		variants: []variant{{baseline, consuming(l, on(settings))}, {"2% failing", consuming(failing, on(settings))}},
		columns:  []column{timeAgainst(baseline), cpuTime},
	}
}

func orderByKey(l load) comparison {
	const baseline = "1 handler"
	l.messages, l.keys, l.handlerTime = l.messages/5, 100, 5*time.Millisecond
	fewer := l
	fewer.messages /= 16

	unordered := preset.DefaultSettings()
	unordered.Concurrency = 16
	ordered := unordered
	ordered.OrderBy = keyHeader
	return comparison{
		title: fmt.Sprintf("Order by key, %d keys, %s a call", l.keys, l.handlerTime),
		variants: []variant{
			{baseline, consuming(fewer, onSpillways(preset.DefaultSettings()))},
			{"16 handlers", consuming(l, onSpillways(unordered))},
			{"16 handlers, order-by", consuming(l, onSpillways(ordered))},
		},
		columns: []column{rateAgainst(baseline), outOfOrder},
	}
}

func backlog(l load) comparison {
	const baseline = "once"
	long := l
	long.messages *= 10
	consume := onSpillways(preset.DefaultSettings())
	return comparison{
		title:     "Backlog",
		variants:  []variant{{baseline, consuming(l, consume)}, {"ten times", consuming(long, consume)}},
		columns:   []column{rateAgainst(baseline), peakHeap},
		onRequest: true,
	}
}
