package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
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

// console is the standard streams. It writes results to stdout, and all else to stderr.
type console struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// canAsk and showsProgress are set where stdin and stderr are terminals, and width where stdout is.
	canAsk, showsProgress bool
	width                 int

	activity      string
	progressAt    time.Time
	progressShown bool
}

func newConsole(stdin, stdout, stderr *os.File) *console {
	width, _, _ := term.GetSize(int(stdout.Fd()))
	return &console{
		stdin: stdin, stdout: stdout, stderr: stderr,
		canAsk:        term.IsTerminal(int(stdin.Fd())),
		showsProgress: term.IsTerminal(int(stderr.Fd())),
		width:         max(width, 0),
		activity:      "Reading",
	}
}

// Write takes whole lines, or the progress line would overwrite the last.
func (c *console) Write(lines []byte) (int, error) {
	c.clearProgress()
	n, err := c.stdout.Write(lines)
	if errors.Is(err, syscall.EPIPE) {
		err = errReaderLeft
	}
	return n, err
}

func (c *console) printf(format string, args ...any) error {
	_, err := fmt.Fprintf(c, format+"\n", args...)
	return err
}

func (c *console) printJSON(value any) error {
	line, err := jsonl.Marshal(value)
	if err == nil {
		_, err = c.Write(line)
	}
	return err
}

func (c *console) note(format string, args ...any) {
	c.clearProgress()
	fmt.Fprintf(c.stderr, format+"\n", args...)
}

// progress stays out of sight for work that is over quickly.
func (c *console) progress(done, total int) {
	switch {
	case !c.showsProgress:
	case done == 1:
		c.progressAt = time.Now()
	case time.Since(c.progressAt) >= progressInterval:
		fmt.Fprintf(c.stderr, "\r%s: at message %d of %d (%d%%)\x1b[K", c.activity, done, total, 100*done/total)
		c.progressAt, c.progressShown = time.Now(), true
	}
}

func (c *console) clearProgress() {
	if c.progressShown {
		fmt.Fprint(c.stderr, "\r\x1b[K")
		c.progressShown = false
	}
}

// confirm returns nil if the answer is yes.
func (c *console) confirm(ctx context.Context, question string) error {
	c.clearProgress()
	fmt.Fprintf(c.stderr, "%s [y/N] ", question)
	answered := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(c.stdin).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case <-ctx.Done():
		c.note("")
		return ctx.Err()
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
		return errDeclined
	}
}
