package main

import (
	"os"
	"os/exec"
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
	assert.Equal(t, "Replayed "+messages(moved)+".\nInterrupted. Nothing is lost.\n", output)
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
