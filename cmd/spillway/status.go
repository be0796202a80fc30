package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/view"
	"github.com/spillway/spillway/internal/readable"
	"github.com/spillway/spillway/internal/text"
)

// maxDetail is the most lines that the replicas get unasked. More would push what is wrong off the screen.
const maxDetail = 60

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status [QUEUE]",
		Short: "Show every replica, and what it does with each queue",
		Long: `Show every replica that has the setting fleet.service: first what is wrong or
ordered, then each queue on all replicas together, then each replica.`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return oneQueue(command, args)
		},
	}
	flags := command.Flags()
	asJSON := flags.Bool("json", false, "print JSON")
	all := flags.Bool("all", false, "list each replica, however many there are")
	flags.Var(spanFlag(&a.fleet.Wait), "wait", "give the replicas this `DURATION` to answer (default 1.5s)")

	command.RunE = func(command *cobra.Command, args []string) error {
		return a.withFleet(func(client *fleet.Client) error {
			status, err := client.Status(command.Context())
			if err != nil {
				return err
			}
			if len(args) > 0 {
				if err := status.Knows(args[0]); err != nil {
					return err
				}
				status, *all = view.Only(status, args[0]), true
			}
			if *asJSON {
				return a.printJSON(status)
			}
			return a.printf("%s", a.statusText(status, *all))
		})
	}
	return command
}

func (a *app) statusText(status fleet.Status, all bool) string {
	notices := view.Notices(status)
	heading := fmt.Sprintf("%s on %s.", readable.Counted(len(status.Replicas), "replica"), a.address())
	switch {
	case len(status.Replicas) == 0:
		heading += " A running service joins the fleet with the setting fleet.service."
	case len(notices) == 0:
		heading += " Nothing is wrong."
	}
	sections := []string{wrap(heading, a.width)}
	if len(notices) > 0 {
		sections = append(sections, a.noticesText(notices))
	}
	if len(status.Replicas) > 0 {
		replicas := replicasText(status.Replicas)
		if !all && strings.Count(replicas, "\n") >= maxDetail {
			replicas = "To see each replica, name a queue or add --all."
		}
		sections = append(sections, queuesText(view.Queues(status)), replicas)
	}
	return strings.Join(sections, "\n\n")
}

func (a *app) noticesText(notices []view.Notice) string {
	lines := make([]string, len(notices))
	for i, n := range notices {
		lines[i] = fmt.Sprintf("%s %s\n%s", strings.ToUpper(n.Kind), cell(n.Subject), indent(wrap(text.Line(n.Text, 500), a.width-2), "  "))
	}
	return strings.Join(lines, "\n")
}

func queuesText(queues []view.Queue) string {
	return columns(func(w io.Writer) {
		fmt.Fprintln(w, "QUEUE\tSERVICE\tREPLICAS\tOK/S\tFAILED/S\tCALLS\tOLDEST")
		for _, q := range queues {
			states := make([]string, len(q.States))
			for i, count := range q.States {
				states[i] = count.String()
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%d\t%s\n", cell(q.Queue.Queue), cell(strings.Join(q.Services, ", ")), cell(strings.Join(states, ", ")),
				view.Rate(q.SuccessRate), view.Rate(q.FailureRate), q.Calls, cell(view.Age(q.Oldest)))
		}
	})
}

func replicasText(replicas []fleet.Replica) string {
	return columns(func(w io.Writer) {
		for _, r := range replicas {
			fmt.Fprintf(w, "%s: %s %s on %s, %s\n", cell(r.Instance), cell(r.Service), cell(r.Version), cell(r.Host), view.Health(r))
			for _, trouble := range []string{r.HealthError, r.FleetError} {
				if trouble != "" {
					fmt.Fprintf(w, "  %s\n", oneLine(trouble))
				}
			}
			for _, q := range r.Queues {
				fmt.Fprintf(w, "  %s\t%s", cell(q.Queue), cell(string(q.State)))
				if !r.Silent {
					fmt.Fprintf(w, "\t%s ok/s\t%s failed/s\t%s\t%s", view.Rate(q.SuccessRate), view.Rate(q.FailureRate),
						readable.Counted(q.Calls, "call"), oneLine(strings.Join(view.Remarks(q), "; ")))
				}
				fmt.Fprintln(w)
			}
		}
	})
}

// cell makes an untrusted name fit for a table.
func cell(s string) string { return cmp.Or(text.Line(s, 300), unknown) }

// columns aligns the cells that write separates by tabs.
func columns(write func(io.Writer)) string {
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	write(w)
	_ = w.Flush() // A Builder does not fail.
	var lines []string
	for line := range strings.Lines(table.String()) {
		lines = append(lines, strings.TrimRight(line, " \n"))
	}
	return strings.Join(lines, "\n")
}
