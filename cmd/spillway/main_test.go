package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

// signalReplay sends a signal to a real process in the middle of a replay that would take minutes.
func (o *operator) signalReplay(signal os.Signal) (replay *exec.Cmd, output string) {
	var combined strings.Builder
	replay = o.process("replay", "--all", "--yes", "--rate", "5")
	replay.Stdout, replay.Stderr = &combined, &combined
	require.NoError(o.t, replay.Start())
	testbroker.Eventually(o.t, "the replay is under way", func() bool { return o.Depth(o.work) >= 3 })
	require.NoError(o.t, replay.Process.Signal(signal))
	require.Error(o.t, replay.Wait())
	return replay, combined.String()
}

func TestAKilledReplayLosesNothingAndASecondOneFinishesIt(t *testing.T) {
	t.Parallel()
	const total = 500
	o := newOperator(t, quorum)
	o.parkOrders(total)

	o.signalReplay(os.Kill)
	testbroker.Eventually(t, "the broker has taken the messages back", func() bool {
		state := o.Inspect(o.errors)
		return state.Consumers == 0 && state.Messages+o.Depth(o.work) >= total
	})
	require.Positive(t, o.Depth(o.errors))
	require.Equal(t, exitDone, o.run("replay", "--all", "--yes").code)

	arrived := map[string]bool{}
	for _, delivery := range o.Take(o.work, o.Depth(o.work)) {
		arrived[delivery.MessageId] = true
	}
	assert.Len(t, arrived, total)
}

func TestCtrlCEndsAReplayWithAnExactAccount(t *testing.T) {
	t.Parallel()
	const total = 500
	o := newOperator(t, quorum)
	o.parkOrders(total)

	replay, output := o.signalReplay(os.Interrupt)

	moved := o.Depth(o.work)
	assert.Equal(t, exitInterrupted, replay.ProcessState.ExitCode())
	assert.Equal(t, "Replayed "+messages(moved)+".\n"+noConsumer+"Interrupted. Nothing is lost.\n", strings.ReplaceAll(output, o.work, "work"))
	o.AwaitDepth(o.errors, total-moved)
}

func TestAClosedPipeEndsAListQuietlyAndFailsAnExport(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(3)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	require.NoError(t, reader.Close())

	for command, want := range map[string]int{"list": exitDone, "export": exitFailed} {
		process := o.process(command)
		process.Stdout = writer
		_ = process.Run()
		assert.Equal(t, want, process.ProcessState.ExitCode(), command)
	}
	assert.Equal(t, 3, o.Depth(o.errors))
}

func TestAKilledExportLeavesNoFileUnderItsName(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(500)
	proxy := testbroker.NewProxy(t, o.URL)
	proxy.Limit(20 << 10)
	directory := t.TempDir()
	path := filepath.Join(directory, "parked.jsonl")
	export := o.process("export", "--output", path, "--url", proxy.URL)
	require.NoError(t, export.Start())
	testbroker.Eventually(t, "the export has written something", func() bool {
		files, _ := os.ReadDir(directory)
		if len(files) == 0 {
			return false
		}
		info, err := files[0].Info()
		return err == nil && info.Size() > 0
	})

	require.NoError(t, export.Process.Kill())

	require.Error(t, export.Wait())
	assert.NoFileExists(t, path)
}

func TestAnIndentedExportIsImportedFromAPipe(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(50)
	var indented bytes.Buffer
	exported, err := o.process("export").Output()
	require.NoError(t, err)
	for line := range bytes.Lines(exported) {
		require.NoError(t, json.Indent(&indented, line, "", "  "))
	}
	feed := func(name, input string) string {
		process := o.process("import", "--yes", name)
		process.Stdin = strings.NewReader(input)
		output, _ := process.CombinedOutput()
		return string(output)
	}

	assert.Equal(t, "Imported 50 messages.\n", feed("-", indented.String()))
	assert.Equal(t, "Imported 50 messages.\n", feed("/dev/stdin", indented.String()))
	assert.Contains(t, feed("-", indented.String()+"{\n"), fmt.Sprintf("line %d:", strings.Count(indented.String(), "\n")+1))
	assert.Equal(t, 150, o.Depth(o.errors))
}
