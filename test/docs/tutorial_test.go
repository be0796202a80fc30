package docs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

const tutorial = root + "/docs/tutorial.md"

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")
	fileName    = regexp.MustCompile(`^(?://|#) ([\w.]+)(, continued)?\n`)
	prompt      = regexp.MustCompile(`(?m)^\$ `)
)

// The test does what a reader does, in one shell. It saves each go and yaml block, and types each line of a sh block.
// It repeats each command of a console block until the output is as shown.
func TestTheTutorialWorksAsWritten(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(tutorial)
	require.NoError(t, err)
	text := string(page)
	for _, port := range []string{"8081", "8082", "8083"} {
		text = strings.ReplaceAll(text, port, strconv.Itoa(testbroker.FreePort()))
	}
	// The tutorial keeps the default names, and so needs a broker of its own.
	standIns := standIns(t, testbroker.Private(t).URL())
	sh := startShell(t, "GOFLAGS="+raceFlag(), "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	defer func() {
		logged, _ := sh.run("cat bank.log")
		if !assert.NotRegexp(t, "DATA RACE|panic", logged) || t.Failed() {
			t.Log(logged)
		}
	}()

	checked := 0
	for _, block := range fencedBlock.FindAllStringSubmatch(text, -1) {
		switch language, content := block[1], block[2]; language {
		case "go", "yaml":
			save(t, sh.must("pwd"), content)
		case "sh":
			for line := range strings.Lines(strings.ReplaceAll(content, "\\\n", "")) {
				line = strings.TrimSpace(line)
				if standIn, ok := standIns[line]; ok {
					line = standIn
				}
				sh.must(line)
			}
		case "console":
			for _, exchange := range prompt.Split(content, -1)[1:] {
				command, shown, _ := strings.Cut(exchange, "\n")
				awaitOutput(sh, command, shown)
				checked++
			}
		}
	}
	assert.Greater(t, checked, 5)
}

// standIns replaces the commands that would need Docker or the network. Package install tests how a user gets the module.
func standIns(t *testing.T, brokerURL string) map[string]string {
	checkout, err := filepath.Abs(root)
	require.NoError(t, err)
	return map[string]string{
		"docker run -d --name rabbit -p 127.0.0.1:5672:5672 rabbitmq:4.2": "true",
		"export AMQP_URL=amqp://guest:guest@localhost:5672/":              "export AMQP_URL=" + brokerURL,
		"go install github.com/spillway/spillway/cmd/spillway@latest": fmt.Sprintf(
			`GOBIN=$PWD go -C %q install ./cmd/spillway && PATH=$PWD:$PATH`, checkout),
		"go mod tidy": fmt.Sprintf("go work init . %q %q", checkout, checkout+"/test"),
	}
}

// raceFlag builds the reader's program as this test was built, which also spares compiling its dependencies again.
func raceFlag() string {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return "-race"
	}
	return ""
}

// save writes a block to the file that its first line names, or adds it there.
func save(t *testing.T, dir, block string) {
	name := fileName.FindStringSubmatch(block)
	require.NotNil(t, name, "this block names no file:\n%s", block)
	path := filepath.Join(dir, name[1])
	if name[2] != "" {
		before, err := os.ReadFile(path)
		require.NoError(t, err)
		block = string(before) + block
	}
	require.NoError(t, os.WriteFile(path, []byte(block), 0o600))
}

// awaitOutput ignores the amount of white space. In shown, "…" stands for any text.
func awaitOutput(sh *shell, command, shown string) {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	expected := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(squeeze(shown)), "…", ".*") + "$")
	for deadline := time.Now().Add(testbroker.Patience); ; time.Sleep(100 * time.Millisecond) {
		output, ok := sh.run(command)
		if ok && expected.MatchString(squeeze(output)) {
			return
		}
		require.True(sh.t, time.Now().Before(deadline), "$ %s\n%s\n\nThe tutorial shows:\n%s", command, output, shown)
	}
}
