package text_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/text"
)

func TestWhatCouldSteerATerminalIsSpeltOut(t *testing.T) {
	const hostile = "größe\n\t\r\x1b[2J\u009b\u202e\u2028\xff"
	assert.Equal(t, `größe\n\t\r\x1b[2J\u009b\u202e\u2028\xff`, text.Line(hostile, 100))
	assert.Equal(t, "größe\n\t"+`\r\x1b[2J\u009b\u202e\u2028\xff`, text.Block(hostile, 100))
}

func TestACutFallsBetweenCharactersAndWithinTheLimit(t *testing.T) {
	for limit, want := range map[int]string{0: "", 2: "", 4: "…", 5: "é…", 6: "é…", 7: "éé…", 8: "éééé"} {
		assert.Equal(t, want, text.Line("éééé", limit), limit)
	}
}
