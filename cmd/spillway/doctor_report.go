package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spillway/spillway/doctor"
)

// namesShown bounds the queues that are named for one fault. A catch-all policy can hit thousands.
const namesShown = 10

func (a *app) printReport(report doctor.Report, asJSON bool) error {
	switch {
	case asJSON:
		return a.printJSON(report)
	case len(report.Findings) == 0:
		return nil
	}
	return a.printf("%s\n", findingsText(report.Findings, a.width))
}

// conclude sums the report up: as an error if it fails the check, and otherwise as a note.
// With nothing to say and nobody watching, it is silent, as cron expects.
func (a *app) conclude(report doctor.Report, fixing bool) error {
	if len(report.Findings) == 0 && !fixing && !a.showsProgress {
		return nil
	}
	counts := map[doctor.Severity]int{}
	for _, finding := range report.Findings {
		counts[finding.Severity]++
	}
	var found []string
	for _, severity := range []doctor.Severity{doctor.Danger, doctor.Unknown, doctor.Warning} {
		if counts[severity] > 0 {
			found = append(found, counted(counts[severity], string(severity)))
		}
	}
	if len(found) == 0 {
		found = []string{"no findings"}
	}
	summary := fmt.Sprintf("%s of virtual host %q: %s", counted(report.Queues, "queue"), report.VirtualHost, strings.Join(found, ", "))

	if report.Err() == nil {
		a.note("Checked %s.", summary)
		return nil
	}
	err := errors.New("checked " + summary)
	if changes := len(report.Changes()); changes > 0 {
		return advise(err, fmt.Sprintf("With --fix, it offers to make %s.", counted(changes, "change")))
	}
	return err
}

// findingsText says each fault once, under the names of the queues that have it.
func findingsText(findings []doctor.Finding, width int) string {
	var faults []doctor.Finding
	queues := map[doctor.Finding][]string{}
	for _, f := range findings {
		fault := doctor.Finding{Severity: f.Severity, Cause: f.Cause, Cost: f.Cost, Mend: f.Mend}
		if queues[fault] == nil {
			faults = append(faults, fault)
		}
		queues[fault] = append(queues[fault], oneLine(f.Queue))
	}

	const margin = "         "
	field := func(label, text string) string {
		return fmt.Sprintf("%-*s%s", len(margin), label, strings.ReplaceAll(wrap(text, width-len(margin)), "\n", "\n"+margin))
	}
	paragraphs := make([]string, len(faults))
	for i, fault := range faults {
		paragraphs[i] = strings.Join([]string{
			field(strings.ToUpper(string(fault.Severity)), queueList(queues[fault])),
			field("  cause", fault.Cause),
			field("  cost", fault.Cost),
			field("  mend", fault.Mend),
		}, "\n")
	}
	return strings.Join(paragraphs, "\n\n")
}

func queueList(names []string) string {
	switch {
	case names[0] == "":
		return "the virtual host"
	case len(names) > namesShown:
		return fmt.Sprintf("%s and %d more, which --json lists", strings.Join(names[:namesShown], ", "), len(names)-namesShown)
	}
	return strings.Join(names, ", ")
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
