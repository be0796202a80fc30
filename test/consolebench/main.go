// Command consolebench compares "spillway console" with "spillway list" on a full error queue, on a RabbitMQ node of its own.
// It also measures the memory that "spillway show" takes for a large body.
// The two take turns, so that their ratios hold where the machine's speed does not.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spillway/spillway/internal/testbroker"
)

// pages are asked for once the queue has been read. Each is a search of all messages, but for the first three.
var pages = []struct{ name, url string }{
	{"overview", ""},
	{"a later page of the list", "messages?page=1000"},
	{"a group", "messages?page=2&group=" + groupID},
	{"search for an error", "search?q=order+1*refused"},
	{"search for a customer", "search?q=cus_000007"},
	{"filter by a header", "messages?header=tenant=tenant-7"},
}

type options struct {
	messages, size, rounds, viewers int
	queueType                       string
}

func main() {
	var o options
	flag.IntVar(&o.messages, "messages", 100_000, "parked messages")
	flag.IntVar(&o.size, "size", 1024, "bytes in each body")
	flag.IntVar(&o.rounds, "rounds", 3, "runs of each command")
	flag.IntVar(&o.viewers, "viewers", 10, "viewers who come at once")
	flag.StringVar(&o.queueType, "queue-type", "classic", "classic or quorum")
	flag.Parse()
	if min(o.messages, o.size, o.rounds, o.viewers) < 1 {
		log.Fatal("each number must be at least 1")
	}
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

func run(o options) error {
	dir, err := os.MkdirTemp("", "consolebench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	command := filepath.Join(dir, "spillway")
	if output, err := exec.Command("go", "build", "-o", command, "github.com/spillway/spillway/cmd/spillway").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	nodes, err := testbroker.StartCluster(1)
	if err != nil {
		return err
	}
	defer nodes[0].Remove()
	url := nodes[0].URL()
	version, err := fill(url, o)
	if err != nil {
		return err
	}
	fmt.Printf("%d messages of %d bytes in a %s queue; RabbitMQ %s; %d cores; medians of %d rounds\n\n",
		o.messages, o.size, o.queueType, version, runtime.NumCPU(), o.rounds)

	if err := measureShow(command, url); err != nil {
		return err
	}
	// The broker is slower the first time that it delivers.
	if _, err := timeList(command, url); err != nil {
		return err
	}
	var results timings
	var peak int64
	for range o.rounds {
		list, err := timeList(command, url)
		if err != nil {
			return err
		}
		record := func(name string, took time.Duration) {
			log.Printf("%s: %s", name, took.Round(time.Millisecond))
			results.add(name, took, list)
		}
		record("spillway list", list)
		memory, err := timeConsole(command, url, record)
		if err != nil {
			return err
		}
		peak = max(peak, memory)
	}
	if err := results.print(); err != nil {
		return err
	}
	fmt.Printf("\nThe console's peak resident memory: %d MB\n", peak/1e6)

	read, err := countReads(url, o.viewers)
	if err != nil {
		return err
	}
	fmt.Printf("Scans for %d viewers who come at once and open every page: %.2f\n", o.viewers, float64(read)/float64(o.messages))
	return nil
}

// timings holds each measurement of each round, in the order of the first.
type timings []timing

type timing struct {
	name            string
	seconds, ratios []float64
}

func (ts *timings) add(name string, took, list time.Duration) {
	at := slices.IndexFunc(*ts, func(t timing) bool { return t.name == name })
	if at < 0 {
		at, *ts = len(*ts), append(*ts, timing{name: name})
	}
	t := &(*ts)[at]
	t.seconds, t.ratios = append(t.seconds, took.Seconds()), append(t.ratios, took.Seconds()/list.Seconds())
}

func (ts timings) print() error {
	median := func(values []float64) float64 {
		sorted := slices.Sorted(slices.Values(values))
		return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\tms\t× list\trange")
	for _, t := range ts {
		fmt.Fprintf(table, "%s\t%.0f\t%.3f\t%.3f to %.3f\n", t.name, 1000*median(t.seconds), median(t.ratios), slices.Min(t.ratios), slices.Max(t.ratios))
	}
	return table.Flush()
}
