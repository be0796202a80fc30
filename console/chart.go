package console

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/readable"
)

const (
	// otherSeries is the colour of all groups but the largest ones.
	otherSeries = 4

	maxBars, minBars = 60, 24
	// The plot is this many pixels high. Widths are percentages, so that it fits any screen and its text keeps its size.
	plotHeight = 120.0
	barGap     = 0.2
	labelEvery = 10

	// Up to one message in stragglerShare is left out, if it lies stragglerGap times the span of the rest before them.
	stragglerShare, stragglerGap = 10, 4

	day = 24 * time.Hour
)

var barSpans = []struct {
	time.Duration
	name string
}{
	{time.Second, "second"}, {5 * time.Second, "5 seconds"}, {15 * time.Second, "15 seconds"}, {30 * time.Second, "30 seconds"},
	{time.Minute, "minute"}, {2 * time.Minute, "2 minutes"}, {5 * time.Minute, "5 minutes"}, {15 * time.Minute, "15 minutes"},
	{30 * time.Minute, "30 minutes"}, {time.Hour, "hour"}, {3 * time.Hour, "3 hours"}, {6 * time.Hour, "6 hours"},
	{12 * time.Hour, "12 hours"}, {day, "day"}, {7 * day, "week"}, {30 * day, "30 days"},
}

// chart is a bar chart of the times at which messages last failed.
type chart struct {
	Queue string
	// Per names the time that one bar covers.
	Per    string
	Bars   []bar
	Levels []level
	Labels []label
	// Undated counts the messages that record no time, or an implausible one.
	Undated int
	// Earlier counts the few that are too old to be drawn with the rest.
	Earlier    int
	EarlierURL string
}

type bar struct {
	X, Width   float64
	Title, URL string
	Parts      []barPart
}

type barPart struct {
	Series    int
	Y, Height float64
}

// level is a horizontal line.
type level struct {
	Y     float64
	Count int
}

// label is a time on the axis. A narrow screen leaves out those that are minor.
type label struct {
	X       float64
	Text    string
	IsMinor bool
}

// newChart draws entries that f has picked from a snapshot. It returns nil if none records a time.
func newChart(s *snapshot, entries []entry, f filter, queue string) *chart {
	// Times come from headers, and may be years off.
	widest := barSpans[len(barSpans)-1].Duration
	earliest, latest := s.readAt.Add(-(maxBars-3)*widest).Unix(), s.readAt.Add(day).Unix()
	times := make([]int64, 0, len(entries))
	for _, e := range entries {
		if earliest <= e.failedAt && e.failedAt <= latest {
			times = append(times, e.failedAt)
		}
	}
	if len(times) == 0 {
		return nil
	}
	slices.Sort(times)
	first, last := times[0], times[len(times)-1]
	// A few old failures must not squeeze an incident into one bar.
	for _, later := range times[:len(times)/stragglerShare+1] {
		if later-first > stragglerGap*max(last-later, minBars) {
			first = later
		}
	}

	c := &chart{Queue: queue, Undated: len(entries) - len(times)}
	var step int64
	for _, span := range barSpans {
		if step, c.Per = int64(span.Seconds()), span.name; last/step-first/step < maxBars {
			break
		}
	}
	counts := make([][otherSeries + 1]int, max(last/step-first/step+1, minBars))
	start := (last/step + 1 - int64(len(counts))) * step
	largest := s.groups[:min(len(s.groups), otherSeries)]
	for _, e := range entries {
		series := slices.IndexFunc(largest, func(t tally) bool { return t.group == e.group })
		if series < 0 {
			series = otherSeries
		}
		switch {
		case e.failedAt < earliest, e.failedAt > last:
		case e.failedAt < start:
			c.Earlier++
		default:
			counts[(e.failedAt-start)/step][series]++
		}
	}
	between := func(from, to time.Time) string { return f.between(queue, from, to) }
	c.EarlierURL = between(time.Unix(earliest, 0).UTC(), time.Unix(start, 0).UTC())
	c.draw(counts, time.Unix(start, 0).UTC(), time.Duration(step)*time.Second, between)
	return c
}

func (c *chart) draw(counts [][otherSeries + 1]int, start time.Time, step time.Duration, between func(from, to time.Time) string) {
	totals := make([]int, len(counts))
	for i, bySeries := range counts {
		for _, count := range bySeries {
			totals[i] += count
		}
	}
	top := roundUp(slices.Max(totals))
	c.Levels = []level{{0, top}, {plotHeight / 2, top / 2}, {plotHeight, 0}}

	slot := 100 / float64(len(counts))
	for i, bySeries := range counts {
		from := start.Add(time.Duration(i) * step)
		if at := from.Unix() / int64(step.Seconds()); at%labelEvery == 0 && float64(i)*slot < 96 {
			c.Labels = append(c.Labels, label{round(float64(i) * slot), axisTime(from, step), at%(2*labelEvery) != 0})
		}
		if totals[i] == 0 {
			continue
		}
		b := bar{
			X: round((float64(i) + barGap/2) * slot), Width: round((1 - barGap) * slot),
			Title: fmt.Sprintf("%s from %s UTC", readable.Counted(totals[i], "message"), from.Format(time.DateTime)),
			URL:   between(from, from.Add(step)),
		}
		y := plotHeight
		for series, count := range bySeries {
			if count > 0 {
				height := max(plotHeight*float64(count)/float64(top), 1)
				y -= height
				b.Parts = append(b.Parts, barPart{series, round(y), round(height)})
			}
		}
		c.Bars = append(c.Bars, b)
	}
}

func axisTime(t time.Time, step time.Duration) string {
	switch {
	case step < 30*time.Second:
		return t.Format(time.TimeOnly)
	case step < 30*time.Minute:
		return t.Format("15:04")
	case step < 12*time.Hour:
		return t.Format("Jan 2 15:04")
	}
	return t.Format(time.DateOnly)
}

// roundUp returns a round number that is even, and at least n.
func roundUp(n int) int {
	unit := 2
	for n > 10*unit {
		unit *= 10
	}
	return (n + unit - 1) / unit * unit
}

func round(x float64) float64 { return math.Round(x*100) / 100 }
