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
	only          = flag.String("only", "", "run only the rows whose \"title: name\" matches this `regexp`; Backlog runs only if it is given")
	rounds        = flag.Int("rounds", 7, "runs of each row")
	messages      = flag.Int("messages", 20_000, "messages in a healthy run; the other runs scale with it")
	bodySize      = flag.Int("body", 256, "`bytes` in a body")
	largeBodySize = flag.Int("large-body", 64<<10, "`bytes` in a large body")
	chartFile     = flag.String("chart", "", "write a chart of the healthy and the parking rates to this SVG `file`")
	cpuFile       = flag.String("cpuprofile", "", "write a CPU profile to this `file`; it includes filling the queue")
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
	chosen, err := choose(comparisons(sizes{*messages, *bodySize, *largeBodySize}), *only)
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

	stopProfiles, err := startProfiles()
	if err != nil {
		return err
	}
	return errors.Join(report(b, chosen), stopProfiles())
}

// choose keeps the variants that match pattern.
func choose(all []comparison, pattern string) (chosen []comparison, _ error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	for _, c := range all {
		c.variants = slices.DeleteFunc(c.variants, func(v variant) bool { return !wanted.MatchString(c.title + ": " + v.name) })
		if len(c.variants) > 0 && (pattern != "" || !c.onRequest) {
			chosen = append(chosen, c)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("-only: no row matches %q", pattern)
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

func startProfiles() (stop func() error, _ error) {
	var cpu, memory bytes.Buffer
	if *memoryFile != "" {
		runtime.MemProfileRate = 1
	}
	if *cpuFile != "" {
		if err := pprof.StartCPUProfile(&cpu); err != nil {
			return nil, err
		}
	}
	return func() (err error) {
		if *cpuFile != "" {
			pprof.StopCPUProfile()
			err = os.WriteFile(*cpuFile, cpu.Bytes(), 0o600)
		}
		if *memoryFile != "" {
			runtime.GC() // the profile is as of the last collection
			err = errors.Join(err, pprof.Lookup("allocs").WriteTo(&memory, 0), os.WriteFile(*memoryFile, memory.Bytes(), 0o600))
		}
		return err
	}, nil
}
