package main

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
)

type standings struct {
	title string
	lanes []lane
}

// lane is one contender's result in each round.
type lane struct {
	name         string
	rates, heaps []float64
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (s standings) print(out io.Writer) {
	fmt.Fprintf(out, "\n%s\n", s.title)
	for i, l := range s.lanes {
		fmt.Fprintf(out, "  %-32s %7.0f msg/s (%.0f to %.0f), %.1f MB",
			l.name, median(l.rates), slices.Min(l.rates), slices.Max(l.rates), median(l.heaps)/1e6)
		for _, baseline := range s.lanes[:min(i, 2)] {
			fmt.Fprintf(out, ", %.2f× %s", median(l.rates)/median(baseline.rates), baseline.name)
		}
		fmt.Fprintln(out)
	}
}

func drawChart(all []standings) []byte {
	const width, left, longest, row = 700, 230, 390, 26
	var fastest float64
	rows := 0
	for _, s := range all {
		rows += len(s.lanes) + 1
		for _, l := range s.lanes {
			fastest = max(fastest, median(l.rates))
		}
	}

	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
`, width, (rows+1)*row)
	y := 0
	for _, s := range all {
		y += row
		fmt.Fprintf(&svg, `<text x="10" y="%d" font-weight="bold">%s, messages a second</text>`+"\n", y, html.EscapeString(s.title))
		for _, l := range s.lanes {
			y += row
			colour := "#9aa5b1"
			if strings.HasPrefix(l.name, "preset") {
				colour = "#1f6feb"
			}
			length := longest * median(l.rates) / fastest
			fmt.Fprintf(&svg, `<text x="20" y="%d">%s</text><rect x="%d" y="%d" width="%.0f" height="18" fill="%s"/><text x="%.0f" y="%d">%.0f</text>`+"\n",
				y, html.EscapeString(l.name), left, y-14, length, colour, left+length+6, y, median(l.rates))
		}
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
