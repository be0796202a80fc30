package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/console"
	"github.com/spillway/spillway/errorqueue"
)

const (
	// pollInterval is shorter than the page's own, so that the end of the scan is timed closely.
	pollInterval = 50 * time.Millisecond
	patience     = 10 * time.Minute
	// hasRows is in a page that lists groups or messages.
	hasRows = "data-row"
)

func timeList(command, url string) (time.Duration, error) {
	list := exec.Command(command, "list", "--url", url)
	list.Stderr = os.Stderr
	start := time.Now()
	err := list.Run()
	return time.Since(start), err
}

// timeConsole returns the peak of the console's resident memory, in bytes.
func timeConsole(command, url string, record func(name string, took time.Duration)) (int64, error) {
	server := exec.Command(command, "console", "--url", url, "--listen", "127.0.0.1:0")
	var stderr strings.Builder
	server.Stderr = &stderr
	stdout, err := server.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := server.Start(); err != nil {
		return 0, err
	}
	link, err := bufio.NewReader(stdout).ReadString('\n')
	if err == nil {
		err = visit(strings.TrimSpace(link), record)
	}
	if err := errors.Join(err, server.Process.Signal(os.Interrupt), server.Wait()); err != nil {
		return 0, fmt.Errorf("%w\n%s", err, &stderr)
	}
	return peakMemory(server), nil
}

// peakMemory returns the resident bytes of a command that has ended. On Linux, it is no less than this process had at the command's start.
func peakMemory(command *exec.Cmd) int64 {
	peak := command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS != "darwin" {
		peak *= 1024
	}
	return peak
}

// visit is one viewer, who waits for the first page and then opens the others.
func visit(link string, record func(name string, took time.Duration)) error {
	start := time.Now()
	page, err := get(link)
	record("first page, with progress", time.Since(start))
	for ; err == nil && !strings.Contains(page, hasRows); page, err = get(link) {
		if time.Since(start) > patience {
			return errors.New("the console has not read the queue in time")
		}
		time.Sleep(pollInterval)
	}
	if err != nil {
		return err
	}
	record("first page, complete", time.Since(start))
	for _, p := range pages {
		start := time.Now()
		if page, err = get(link + p.url); err != nil {
			return err
		}
		record(p.name, time.Since(start))
		if !strings.Contains(page, hasRows) {
			return fmt.Errorf("%s found nothing: are there too few messages?", p.name)
		}
	}
	return nil
}

func get(url string) (string, error) {
	response, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", errors.New(response.Status)
	}
	page, err := io.ReadAll(response.Body)
	return string(page), err
}

// countReads returns how many messages a console reads for several viewers.
func countReads(url string, viewers int) (int64, error) {
	var read atomic.Int64
	handler, err := console.New(console.Config{
		URL:       url,
		Authorize: func(_ *http.Request, action console.Action) bool { return action == console.View },
		Display:   func(*errorqueue.Message) { read.Add(1) },
	})
	if err != nil {
		return 0, err
	}
	defer handler.Close()
	server := httptest.NewServer(handler)
	defer server.Close()
	var group errgroup.Group
	for range viewers {
		group.Go(func() error { return visit(server.URL+"/", func(string, time.Duration) {}) })
	}
	err = group.Wait()
	return read.Load(), err
}
