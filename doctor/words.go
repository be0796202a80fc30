package doctor

import (
	"fmt"
	"math"
	"strings"
)

// counted writes a number with its noun, as "1 message" or "2 messages".
func counted[N int | float64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%.0f %s", float64(n), noun)
}

// duration writes a setting's milliseconds as "7 days" or "1 hour 30 minutes".
func duration(s setting) string {
	var parts []string
	left := s.number()
	for _, unit := range []struct {
		name         string
		milliseconds float64
	}{{"day", 86_400_000}, {"hour", 3_600_000}, {"minute", 60_000}, {"second", 1000}, {"millisecond", 1}} {
		if n := math.Floor(left / unit.milliseconds); n > 0 {
			parts = append(parts, counted(n, unit.name))
			left -= n * unit.milliseconds
		}
	}
	if len(parts) == 0 {
		return "0 seconds"
	}
	return strings.Join(parts, " ")
}
