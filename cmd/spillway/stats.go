package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

type statsJSON struct {
	Queue    string      `json:"queue"`
	Depth    int         `json:"depth"`
	Partial  bool        `json:"partial,omitempty"`
	Selected int         `json:"selected"`
	Groups   []groupJSON `json:"groups"`
}

type groupJSON struct {
	Origin        string `json:"origin"`
	Error         string `json:"error"`
	Count         int    `json:"count"`
	FirstFailedAt string `json:"first_failed_at,omitempty"`
	LastFailedAt  string `json:"last_failed_at,omitempty"`
}

func (a *app) statsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "stats [ID...]",
		Short: "Count failures by origin queue and error",
		Long: `Count failures by origin queue and error. Errors that differ only in a number
or an ID are one group, with a * where they differ. --match takes that text.`,
		Example: "  spillway stats\n  spillway stats --queue dlx_queue --newer-than 1h",
	}
	selection := addSelection(command)
	asJSON := command.Flags().Bool("json", false, "print one JSON object")
	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.withQueue(command.Context(), func(queue *errorqueue.Queue) error {
			stats, err := queue.Stats(command.Context(), *selection)
			if err != nil {
				return err
			}
			defer a.pointToOtherQueue(command.Context(), queue)
			if *asJSON {
				return a.printJSON(newStatsJSON(a.config.Queue, stats))
			}
			return a.printStats(stats)
		})
	}
	return command
}

func (a *app) printStats(stats errorqueue.Stats) error {
	summary := fmt.Sprintf("%s holds %s", oneLine(a.config.Queue), messages(stats.Depth))
	if stats.Partial {
		summary = fmt.Sprintf("%s holds an unknown number of messages, of which %d can be read", oneLine(a.config.Queue), stats.Depth)
	}
	if selected := countAll(stats.Groups); selected != stats.Depth {
		summary += fmt.Sprintf(", %d selected", selected)
	}
	if len(stats.Groups) == 0 {
		return a.printf("%s.", summary)
	}
	return a.printf("%s.\n\n%s", summary, groupTable(stats.Groups, a.width))
}

func newStatsJSON(queue string, stats errorqueue.Stats) statsJSON {
	groups := make([]groupJSON, len(stats.Groups))
	for i, group := range stats.Groups {
		groups[i] = groupJSON{
			Origin:        group.Origin,
			Error:         group.Error,
			Count:         group.Count,
			FirstFailedAt: readable.Time(group.FirstFailedAt, time.RFC3339Nano),
			LastFailedAt:  readable.Time(group.LastFailedAt, time.RFC3339Nano),
		}
	}
	return statsJSON{Queue: queue, Depth: stats.Depth, Partial: stats.Partial, Selected: countAll(stats.Groups), Groups: groups}
}

func countAll(groups []errorqueue.Group) (count int) {
	for _, group := range groups {
		count += group.Count
	}
	return count
}
