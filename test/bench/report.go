package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// sample is the result of one run.
type sample struct {
	// rate is in messages a second.
	rate float64
	// These are for one message, and of the client alone.
	allocations, allocatedBytes, goroutines, cpuSeconds float64

	peakHeap, outOfOrder float64
}

// table is the result of a comparison.
type table struct {
	title   string
	columns []column
	rows    []row
}

// row has one variant's sample from each round.
type row struct {
	name    string
	samples []sample
}

func (r row) rates() (rates []float64) {
	for _, s := range r.samples {
		rates = append(rates, s.rate)
	}
	return rates
}

// column is a figure that is worked out for each round.
type column struct {
	heading, format string
	// baseline names the row that the figure compares with, if any.
	baseline string
	figure   func(s, baseline sample) float64
}

func rateAgainst(baseline string) column {
	return column{"rate against " + baseline, "%.2f", baseline, func(s, b sample) float64 { return s.rate / b.rate }}
}

func timeAgainst(baseline string) column {
	return column{"time against " + baseline, "%.2f", baseline, func(s, b sample) float64 { return b.rate / s.rate }}
}

func allocationsBeyond(baseline string) column {
	return column{"allocations beyond " + baseline, "%.1f", baseline, func(s, b sample) float64 { return s.allocations - b.allocations }}
}

// bodyCopiesBeyond needs a body so large that all else that a message allocates is small beside it.
func bodyCopiesBeyond(baseline string, bodySize int) column {
	return column{"body copies beyond " + baseline, "%.1f", baseline, func(s, b sample) float64 {
		return (s.allocatedBytes - b.allocatedBytes) / float64(bodySize)
	}}
}

var (
	allocations = column{heading: "allocations", format: "%.1f", figure: func(s, _ sample) float64 { return s.allocations }}
	goroutines  = column{heading: "goroutines started", format: "%.2f", figure: func(s, _ sample) float64 { return s.goroutines }}
	cpuTime     = column{heading: "client's CPU in µs", format: "%.1f", figure: func(s, _ sample) float64 { return s.cpuSeconds * 1e6 }}
	peakHeap    = column{heading: "peak live heap in MB", format: "%.1f", figure: func(s, _ sample) float64 { return s.peakHeap / 1e6 }}
	outOfOrder  = column{heading: "messages out of order", format: "%.0f", figure: func(s, _ sample) float64 { return s.outOfOrder }}
)

func (t table) print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(w, "\n%s\tmessages a second", t.title)
	for _, c := range t.columns {
		fmt.Fprint(w, "\t", c.heading)
	}
	for _, r := range t.rows {
		fmt.Fprintf(w, "\n  %s\t%s", r.name, summarize(r.rates(), "%.0f"))
		for _, c := range t.columns {
			fmt.Fprint(w, "\t", t.cell(r, c))
		}
	}
	fmt.Fprintln(w)
	return w.Flush()
}

// cell is empty in the column's baseline, and where -contenders has left the baseline out.
func (t table) cell(r row, c column) string {
	baseline := r
	if c.baseline != "" {
		i := slices.IndexFunc(t.rows, func(other row) bool { return other.name == c.baseline })
		if i < 0 || r.name == c.baseline {
			return ""
		}
		baseline = t.rows[i]
	}
	var figures []float64
	for round, s := range r.samples {
		figures = append(figures, c.figure(s, baseline.samples[round]))
	}
	return summarize(figures, c.format)
}

// summarize gives the median, the least and the greatest.
func summarize(values []float64, format string) string {
	return fmt.Sprintf(format+" ("+format+" to "+format+")", median(values), slices.Min(values), slices.Max(values))
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
