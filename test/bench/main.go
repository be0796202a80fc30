// Command bench compares Spillway with a hand-written consumer and with stock Watermill, on a RabbitMQ node of its own.
// Variants take turns within each round, so that their ratios hold where the machine's speed does not.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"

	"github.com/spillway/spillway/internal/testbroker"
)

var (
	only          = flag.String("only", "", "run only the comparisons whose title matches this `regexp`; Backlog runs only if it is given")
	contenders    = flag.String("contenders", "", "run only the rows whose name matches this `regexp`")
	rounds        = flag.Int("rounds", 11, "runs of each row")
	messages      = flag.Int("messages", 20_000, "messages in a healthy run; the other runs scale with it")
	bodySize      = flag.Int("body", 256, "`bytes` in a body")
	largeBodySize = flag.Int("large-body", 64<<10, "`bytes` in a large body")
	chartFile     = flag.String("chart", "", "write a chart of the healthy and the parking rates to this SVG `file`")
	cpuFolder     = flag.String("cpuprofiles", "", "write a CPU profile of each run to this `folder`")
	memoryFile    = flag.String("memprofile", "", "write a profile of every allocation to this `file`, which slows the run")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if min(*rounds, *bodySize, *largeBodySize) < 1 || *messages < minMessages {
		return fmt.Errorf("-rounds, -body and -large-body must be at least 1, and -messages at least %d", minMessages)
	}
	chosen, err := choose(comparisons(sizes{*messages, *bodySize, *largeBodySize}), *only, *contenders)
	if err != nil {
		return err
	}

	nodes, err := testbroker.StartCluster(1)
	if err != nil {
		return err
	}
	defer nodes[0].Remove()
	b, err := connect(nodes[0].URL())
	if err != nil {
		return err
	}
	defer b.connection.Close()
	fmt.Printf("RabbitMQ %s, %d cores. Each figure is the median of %d rounds, and each ratio is taken within a round.\n",
		b.connection.Properties["version"], runtime.NumCPU(), *rounds)

	cpuProfiles.folder = *cpuFolder
	if *memoryFile == "" {
		return report(b, chosen)
	}
	runtime.MemProfileRate = 1
	return errors.Join(report(b, chosen), writeMemoryProfile())
}

// choose keeps the comparisons that match titles, and of their variants those that match names.
func choose(all []comparison, titles, names string) (chosen []comparison, _ error) {
	wantedTitle, err := regexp.Compile(titles)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	wantedName, err := regexp.Compile(names)
	if err != nil {
		return nil, fmt.Errorf("-contenders: %w", err)
	}
	for _, c := range all {
		c.variants = slices.DeleteFunc(c.variants, func(v variant) bool { return !wantedName.MatchString(v.name) })
		if len(c.variants) > 0 && wantedTitle.MatchString(c.title) && (titles != "" || !c.onRequest) {
			chosen = append(chosen, c)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no row matches -only %q and -contenders %q", titles, names)
	}
	return chosen, nil
}

func report(b *broker, chosen []comparison) error {
	var charted []table
	for _, c := range chosen {
		result, err := c.measure(b, *rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", c.title, err)
		}
		if err := result.print(os.Stdout); err != nil {
			return err
		}
		if c.charted {
			charted = append(charted, result)
		}
	}
	if *chartFile == "" {
		return nil
	}
	return os.WriteFile(*chartFile, drawChart(charted), 0o600)
}

func writeMemoryProfile() error {
	var profile bytes.Buffer
	runtime.GC() // the profile is as of the last collection
	return errors.Join(pprof.Lookup("allocs").WriteTo(&profile, 0), os.WriteFile(*memoryFile, profile.Bytes(), 0o600))
}
