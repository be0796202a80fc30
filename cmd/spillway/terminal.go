package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/spillway/spillway/internal/jsonl"
)

const progressInterval = 200 * time.Millisecond

var (
	errDeclined = errors.New("not confirmed, so nothing was changed")
	// errReaderLeft means that the other end of a pipe, such as head, has seen enough.
	errReaderLeft = errors.New("standard output is closed")
)

// terminal is the standard streams. It writes results to stdout, and all else to stderr.
type terminal struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// canAsk and showsProgress are set where stdin and stderr are terminals, and width where stdout is.
	canAsk, showsProgress bool
	width                 int
	// isProcess is false where a test runs a command among others.
	isProcess bool

	activity      string
	progressAt    time.Time
	progressShown bool
	warned        []string
}

func newTerminal(stdin, stdout, stderr *os.File) *terminal {
	width, _, _ := term.GetSize(int(stdout.Fd()))
	return &terminal{
		stdin: stdin, stdout: stdout, stderr: stderr,
		canAsk:        term.IsTerminal(int(stdin.Fd())),
		showsProgress: term.IsTerminal(int(stderr.Fd())),
		width:         max(width, 0),
		isProcess:     true,
		activity:      "Reading",
	}
}

func (t *terminal) limitMemory(bytes int64) {
	if t.isProcess && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(bytes)
	}
}

// Write takes whole lines, or the progress line would overwrite the last.
func (t *terminal) Write(lines []byte) (int, error) {
	t.clearProgress()
	n, err := t.stdout.Write(lines)
	if errors.Is(err, syscall.EPIPE) {
		err = errReaderLeft
	}
	return n, err
}

func (t *terminal) printf(format string, args ...any) error {
	_, err := fmt.Fprintf(t, format+"\n", args...)
	return err
}

func (t *terminal) printJSON(value any) error {
	line, err := jsonl.Marshal(value)
	if err == nil {
		_, err = t.Write(line)
	}
	return err
}

func (t *terminal) note(format string, args ...any) {
	t.clearProgress()
	fmt.Fprintf(t.stderr, format+"\n", args...)
}

// warn gives each warning once, though a command may read the queue several times.
func (t *terminal) warn(warning error) {
	if line := oneLine(warning.Error()); !slices.Contains(t.warned, line) {
		t.warned = append(t.warned, line)
		t.note("Warning: %s.", line)
	}
}

// progress stays out of sight for work that is over quickly.
func (t *terminal) progress(done, total int) {
	switch {
	case !t.showsProgress:
	case done == 1:
		t.progressAt = time.Now()
	case time.Since(t.progressAt) >= progressInterval:
		fmt.Fprintf(t.stderr, "\r%s: at message %d of %d (%d%%)\x1b[K", t.activity, done, total, 100*done/total)
		t.progressAt, t.progressShown = time.Now(), true
	}
}

func (t *terminal) clearProgress() {
	if t.progressShown {
		fmt.Fprint(t.stderr, "\r\x1b[K")
		t.progressShown = false
	}
}

// confirm returns nil if the answer is yes.
func (t *terminal) confirm(ctx context.Context, question string) error {
	t.clearProgress()
	fmt.Fprintf(t.stderr, "%s [y/N] ", question)
	answered := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(t.stdin).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case <-ctx.Done():
		t.note("")
		return ctx.Err()
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
		return errDeclined
	}
}
