package docs

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// commandTimeout allows for a build with an empty cache.
const commandTimeout = 10 * time.Minute

// shell is a bash that keeps its folder, its variables and its jobs from one command to the next.
type shell struct {
	t      *testing.T
	input  io.Writer
	output *os.File
	lines  *bufio.Scanner
}

// startShell starts in an empty folder. The shell and its jobs are killed when the test ends.
func startShell(t *testing.T, env ...string) *shell {
	output, written, err := os.Pipe()
	require.NoError(t, err)
	defer written.Close()
	bash := exec.CommandContext(t.Context(), "bash")
	bash.Dir, bash.Env, bash.Stdout, bash.Stderr = t.TempDir(), append(os.Environ(), env...), written, written
	bash.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	bash.Cancel = func() error { return syscall.Kill(-bash.Process.Pid, syscall.SIGKILL) }
	input, err := bash.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, bash.Start())
	t.Cleanup(func() {
		_ = bash.Wait() // It reports the kill.
		_ = output.Close()
	})
	return &shell{t, input, output, bufio.NewScanner(output)}
}

// run returns what a command has printed, and whether it has succeeded.
func (s *shell) run(command string) (output string, ok bool) {
	const mark = "exit status of the command: "
	_, err := fmt.Fprintf(s.input, "{ %s\n} </dev/null; echo \"%s$?\"\n", command, mark)
	require.NoError(s.t, err)
	require.NoError(s.t, s.output.SetReadDeadline(time.Now().Add(commandTimeout)))
	for s.lines.Scan() {
		line, status, ended := strings.Cut(s.lines.Text(), mark)
		if output += line + "\n"; ended {
			return strings.TrimSpace(output), status == "0"
		}
	}
	require.Failf(s.t, "the command has not ended", "$ %s\n%s\n%v", command, output, s.lines.Err())
	return "", false
}

func (s *shell) must(command string) string {
	output, ok := s.run(command)
	require.True(s.t, ok, "$ %s\n%s", command, output)
	return output
}
