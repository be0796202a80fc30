// Command dbbench measures what the inbox costs and what batches gain, on a PostgreSQL server and a RabbitMQ node of its own.
// Variants take turns within each round, so that their ratios hold where the machine's speed does not.
package main

import (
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

// variant is one way to insert a row for each message.
type variant struct {
	name        string
	feed        feed
	concurrency int
	handler     newHandler
}

func comparisons() []comparison {
	inboxCost := func(feed feed, concurrency int) []variant {
		return []variant{
			{"a transaction", feed, concurrency, inTransaction},
			{"the inbox", feed, concurrency, inInbox},
			{"the inbox, storing an output", feed, concurrency, inInboxWithOutput},
		}
	}
	return []comparison{
		{"Inbox, from the broker, concurrency 1", inboxCost(fromBroker, 1)},
		{"Inbox, from the broker, concurrency 16", inboxCost(fromBroker, 16)},
		{"Inbox, from memory, concurrency 1", inboxCost(fromMemory, 1)},
		{"Inbox, from memory, concurrency 16", inboxCost(fromMemory, 16)},
		{"Batches, from the broker", []variant{
			{"a transaction for each message", fromBroker, 1, inTransaction},
			{"the same at concurrency 16", fromBroker, 16, inTransaction},
			{"batches of 100", fromBroker, 1, inBatches},
		}},
	}
}

func main() {
	messages := flag.Int("messages", 5000, "messages in a run")
	rounds := flag.Int("rounds", 7, "runs of each variant")
	only := flag.String("only", "", "run only the comparisons with this text in their title")
	flag.Parse()
	chosen := slices.DeleteFunc(comparisons(), func(c comparison) bool { return !strings.Contains(c.title, *only) })
	if *messages < 1 || *rounds < 1 || len(chosen) == 0 {
		log.Fatal("-messages and -rounds must be at least 1, and -only must be part of a title")
	}
	if err := run(chosen, *messages, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(comparisons []comparison, messages, rounds int) error {
	s := &servers{}
	defer s.remove()
	if err := s.start(); err != nil {
		return err
	}
	fmt.Printf("%s, %d cores, %d messages, medians of %d rounds\n", s.versions, runtime.NumCPU(), messages, rounds)

	for _, c := range comparisons {
		rates := make([][]float64, len(c.variants))
		for round := range rounds {
			for turn := range c.variants {
				i := (round + turn) % len(c.variants)
				rate, err := s.measure(c.variants[i], messages)
				if err != nil {
					return fmt.Errorf("%s: %s: %w", c.title, c.variants[i].name, err)
				}
				rates[i] = append(rates[i], rate)
			}
		}
		fmt.Printf("\n%s\n", c.title)
		for i, v := range c.variants {
			fmt.Printf("  %-32s %7.0f msg/s (%.0f to %.0f), %.2f×\n",
				v.name, median(rates[i]), slices.Min(rates[i]), slices.Max(rates[i]), median(rates[i])/median(rates[0]))
		}
	}
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
