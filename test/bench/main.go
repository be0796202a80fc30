// Command bench compares Spillway with a hand-written consumer and with stock Watermill, on a RabbitMQ node of its own.
// Contenders take turns within each round, so that their ratios hold where the machine's speed does not.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

// race is a comparison. Its first contender is the baseline.
type race struct {
	title      string
	contenders []contender
}

type contender struct {
	name    string
	consume consumer
	load    load
}

func races(messages int) []race {
	healthy := load{messages: messages, prefetch: 250}
	failing := load{messages: messages / 2, prefetch: 250, failEvery: 1}
	fewFailing, backlog := failing, healthy
	fewFailing.messages /= 5 // stock Watermill parks too slowly for more
	backlog.messages *= 10

	noWait := func(s *preset.Settings) { s.Retry.InitialInterval, s.Concurrency = 0, 64 }
	delayed := func(s *preset.Settings) { s.Retry.MaxAttempts, s.DelayedRetry = 1, []time.Duration{time.Hour} }
	withAndWithout := func(consume consumer, messages, prefetch int) []contender {
		return []contender{
			{"none failing", consume, load{messages: messages, prefetch: prefetch}},
			{"2% failing", consume, load{messages: messages, prefetch: prefetch, failEvery: 50}},
		}
	}
	return []race{
		{"Healthy", []contender{
			{"by hand", byHand, healthy},
			{"stock Watermill", stock, healthy},
			{"preset, Watermill's subscriber", onWatermills(nil), healthy},
			{"preset, Spillway's subscriber", onSpillways(nil), healthy},
		}},
		{"Parking", []contender{
			{"by hand", byHand, failing},
			{"stock Watermill", stock, fewFailing},
			{"preset, Spillway's subscriber", onSpillways(noWait), failing},
		}},
		{"Backlog", []contender{{"once", onSpillways(nil), healthy}, {"ten times", onSpillways(nil), backlog}}},
		{"Delayed retry, Watermill's subscriber, prefetch 1", withAndWithout(onWatermills(delayed), 500, 1)},
		{"Delayed retry, Spillway's subscriber, prefetch 1", withAndWithout(onSpillways(delayed), 500, 1)},
		{"Delayed retry, Spillway's subscriber, prefetch 250", withAndWithout(onSpillways(delayed), messages/2, 250)},
	}
}

func main() {
	messages := flag.Int("messages", 40_000, "messages in a healthy run")
	rounds := flag.Int("rounds", 7, "runs of each contender")
	only := flag.String("only", "", `run only what has this text in "title: contender"`)
	chart := flag.String("chart", "", "write a chart of the first two comparisons to this SVG file")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	flag.Parse()
	if err := run(races(*messages), *rounds, *only, *chart, *profile); err != nil {
		log.Fatal(err)
	}
}

func run(races []race, rounds int, only, chart, profile string) error {
	nodes, err := testbroker.StartCluster(1)
	if err != nil {
		return err
	}
	defer nodes[0].Remove()
	track, err := openTrack(nodes[0].URL())
	if err != nil {
		return err
	}
	defer track.connection.Close()
	fmt.Printf("RabbitMQ %s, %d cores, medians of %d rounds\n", track.connection.Properties["version"], runtime.NumCPU(), rounds)

	if profile != "" {
		file, err := os.Create(profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	var all []standings
	for _, r := range races {
		r.contenders = slices.DeleteFunc(r.contenders, func(c contender) bool { return !strings.Contains(r.title+": "+c.name, only) })
		if len(r.contenders) == 0 {
			continue
		}
		result, err := track.race(r, rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", r.title, err)
		}
		result.print(os.Stdout)
		all = append(all, result)
	}
	if chart == "" {
		return nil
	}
	return os.WriteFile(chart, drawChart(all[:min(2, len(all))]), 0o600)
}
