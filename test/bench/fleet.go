package main

import "github.com/spillway/spillway/preset"

// inAFleet shows what joining costs a healthy message. Command fleetbench measures the rest.
func inAFleet(l load) comparison {
	const baseline = "without"
	joined := preset.DefaultSettings()
	joined.Fleet.Service = "bench"
	return comparison{
		title: "Fleet",
		variants: []variant{
			{baseline, consuming(l, onSpillways(preset.DefaultSettings()))},
			{"with fleet.service", consuming(l, onSpillways(joined))},
		},
		columns: []column{rateAgainst(baseline), allocationsBeyond(baseline), cpuTime},
	}
}
