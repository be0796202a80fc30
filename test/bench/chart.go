package main

import (
	"bytes"
	"fmt"
	"html"
	"strings"
)

// drawChart returns an SVG with a bar for the median rate of each row.
func drawChart(tables []table) []byte {
	const width, left, longest, lineHeight = 820, 350, 390, 26
	var fastest float64
	lines := 0
	for _, t := range tables {
		lines += len(t.rows) + 1
		for _, r := range t.rows {
			fastest = max(fastest, median(r.rates()))
		}
	}

	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
`, width, (lines+1)*lineHeight)
	y := 0
	for _, t := range tables {
		y += lineHeight
		fmt.Fprintf(&svg, `<text x="10" y="%d" font-weight="bold">%s, messages a second</text>`+"\n", y, html.EscapeString(t.title))
		for _, r := range t.rows {
			y += lineHeight
			colour := "#9aa5b1"
			if strings.HasPrefix(r.name, "preset") {
				colour = "#1f6feb"
			}
			length := longest * median(r.rates()) / fastest
			fmt.Fprintf(&svg, `<text x="20" y="%d">%s</text><rect x="%d" y="%d" width="%.0f" height="18" fill="%s"/><text x="%.0f" y="%d">%.0f</text>`+"\n",
				y, html.EscapeString(r.name), left, y-14, length, colour, left+length+6, y, median(r.rates()))
		}
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
