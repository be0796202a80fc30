package main

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"strings"
	"syscall"
	"time"
)

// usage is what this process has used so far.
type usage struct {
	allocations, allocatedBytes, goroutines float64
	cpu                                     time.Duration
}

func readUsage() usage {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var process syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &process) // It fails only for a wrong argument.
	u := usage{
		allocations: float64(memory.Mallocs), allocatedBytes: float64(memory.TotalAlloc), goroutines: math.NaN(),
		cpu: time.Duration(process.Utime.Nano() + process.Stime.Nano()),
	}
	// Go counts these from 1.26 on.
	created := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
	if metrics.Read(created); created[0].Value.Kind() == metrics.KindUint64 {
		u.goroutines = float64(created[0].Value.Uint64())
	}
	return u
}

// cpuProfiler writes a profile for each run. With no folder it writes none.
type cpuProfiler struct{ folder, file string }

var (
	cpuProfiles cpuProfiler
	notInName   = regexp.MustCompile(`[^a-z0-9]+`)
)

// nameNext chooses the file of the next run.
func (p *cpuProfiler) nameNext(title, contender string, round int) {
	name := notInName.ReplaceAllString(strings.ToLower(title+" "+contender), "-")
	p.file = fmt.Sprintf("%s.%d.pprof", name, round+1)
}

// record is for the part of a run that is measured, so that a profile leaves out filling the queue.
func (p *cpuProfiler) record(work func() error) error {
	if p.folder == "" {
		return work()
	}
	var profile bytes.Buffer
	if err := errors.Join(os.MkdirAll(p.folder, 0o750), pprof.StartCPUProfile(&profile)); err != nil {
		return err
	}
	err := work()
	pprof.StopCPUProfile()
	return errors.Join(err, os.WriteFile(filepath.Join(p.folder, p.file), profile.Bytes(), 0o600))
}
