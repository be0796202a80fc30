// Command dbbench measures what the inbox costs, what batches gain and how fast the outbox relays, on a PostgreSQL server and a RabbitMQ node of its own.
// Variants take turns within each round, so that their ratios hold where the machine's speed does not.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"runtime"
	"slices"
	"strings"
)

// comparison is a table of results. Its first variant is the baseline.
type comparison struct {
	title    string
	variants []variant
}

type variant struct {
	name    string
	measure measure
}

// measure makes one run, with count messages or a multiple.
type measure func(ctx context.Context, s *servers, count int) (result, error)

// result is the messages a second and, for a relay, the most bytes of live heap.
type result struct{ rate, heap float64 }

func comparisons() []comparison {
	inboxCost := func(feed feed, concurrency int) []variant {
		return []variant{
			{"a transaction", handling(feed, concurrency, inTransaction)},
			{"the inbox", handling(feed, concurrency, inInbox)},
			{"the inbox, storing an output", handling(feed, concurrency, inInboxWithOutput)},
		}
	}
	return []comparison{
		{"Inbox, from the broker, concurrency 1", inboxCost(fromBroker, 1)},
		{"Inbox, from the broker, concurrency 16", inboxCost(fromBroker, 16)},
		{"Inbox, from memory, concurrency 1", inboxCost(fromMemory, 1)},
		{"Inbox, from memory, concurrency 16", inboxCost(fromMemory, 16)},
		{"Batches, from the broker", []variant{
			{"a transaction for each message", handling(fromBroker, 1, inTransaction)},
			{"the same at concurrency 16", handling(fromBroker, 16, inTransaction)},
			{"batches of 100", handling(fromBroker, 1, inBatches)},
		}},
		{"Batches under the inbox, from the broker", []variant{
			{"single messages", handling(fromBroker, 1, inInbox)},
			{"batches of 100", handling(fromBroker, 1, inInboxInBatches)},
		}},
		{"Outbox, relaying a backlog", []variant{
			{"by hand, in batches of 500", relaying(byHand, 3)},
			{"Watermill's Forwarder", relaying(byForwarder, 1)},
			{"the outbox", relaying(byOutbox(""), 3)},
			{"in order, over 1,000 keys", relaying(byOutbox("account"), 3)},
			{"a backlog ten times as long", relaying(byOutbox(""), 30)},
			{"beside a million scheduled rows", relaying(besideScheduled, 3)},
		}},
	}
}

func main() {
	messages := flag.Int("messages", 5000, "messages in a run")
	rounds := flag.Int("rounds", 7, "runs of each variant")
	only := flag.String("only", "", "run only the comparisons with this text in their title; | separates several")
	flag.Parse()
	wanted := func(title string) bool {
		return slices.ContainsFunc(strings.Split(*only, "|"), func(part string) bool { return strings.Contains(title, part) })
	}
	chosen := slices.DeleteFunc(comparisons(), func(c comparison) bool { return !wanted(c.title) })
	idle := wanted(idleTitle)
	if *messages < 1 || *rounds < 1 || len(chosen) == 0 && !idle {
		log.Fatal("-messages and -rounds must be at least 1, and -only must be part of a title")
	}
	if err := run(chosen, idle, *messages, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(comparisons []comparison, idle bool, messages, rounds int) error {
	s := &servers{}
	defer s.remove()
	if err := s.start(); err != nil {
		return err
	}
	fmt.Printf("%s, %d cores, %d messages, medians of %d rounds\n", s.versions, runtime.NumCPU(), messages, rounds)

	for _, c := range comparisons {
		rates, heaps := make([][]float64, len(c.variants)), make([]float64, len(c.variants))
		for round := range rounds {
			for turn := range c.variants {
				i := (round + turn) % len(c.variants)
				ctx, cancel := context.WithTimeout(context.Background(), runTimeout)
				result, err := c.variants[i].measure(ctx, s, messages)
				cancel()
				if err != nil {
					return fmt.Errorf("%s: %s: %w", c.title, c.variants[i].name, err)
				}
				rates[i], heaps[i] = append(rates[i], result.rate), max(heaps[i], result.heap)
			}
		}
		fmt.Printf("\n%s\n", c.title)
		for i, v := range c.variants {
			fmt.Printf("  %-32s %7.0f msg/s (%.0f to %.0f), %.2f×",
				v.name, median(rates[i]), slices.Min(rates[i]), slices.Max(rates[i]), median(rates[i])/median(rates[0]))
			if heaps[i] > 0 {
				fmt.Printf(", at most %.1f MB live", heaps[i]/1e6)
			}
			fmt.Println()
		}
	}
	if idle {
		return s.reportIdle()
	}
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
