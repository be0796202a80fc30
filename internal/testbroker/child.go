package testbroker

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// NoRaceReports is the GORACE that turns off the race detector's reports, and its second of sleep at exit.
// Watermill's subscriber has a data race of its own when it reconnects.
const NoRaceReports = "report_bugs=0 atexit_sleep_ms=0"

// RunInChildProcess runs the current test in a process of its own, with these variables added.
func RunInChildProcess(t *testing.T, env ...string) {
	t.Helper()
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=5m", "-test.run="+only)
	child.Env = append(os.Environ(), env...)
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}
