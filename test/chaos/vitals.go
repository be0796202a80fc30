package main

import (
	"errors"
	"fmt"
	"runtime"
)

// heapSlack allows, in each process, for buffers and the runtime's own tables that have grown to their working size.
const heapSlack = 512 << 10

// vitals are the resources that idle consumer processes hold, summed.
type vitals struct {
	Processes, Goroutines, HeapBytes int
	// Channels are counted by the broker.
	Channels int
}

func ownVitals() vitals {
	// Pools and cleanups let go of their memory one collection late.
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return vitals{Processes: 1, Goroutines: runtime.NumGoroutine(), HeapBytes: int(memory.HeapAlloc)}
}

func (v vitals) plus(other vitals) vitals {
	return vitals{
		Processes:  v.Processes + other.Processes,
		Goroutines: v.Goroutines + other.Goroutines,
		HeapBytes:  v.HeapBytes + other.HeapBytes,
		Channels:   v.Channels + other.Channels,
	}
}

// leaksSince returns an error for each resource that is not back where it was.
func (v vitals) leaksSince(before vitals) error {
	leak := func(what string, was, is, slack int) error {
		if is <= was+slack {
			return nil
		}
		return fmt.Errorf("%s grew from %d to %d", what, was, is)
	}
	return errors.Join(
		leak("goroutines", before.Goroutines, v.Goroutines, 0),
		leak("AMQP channels", before.Channels, v.Channels, 0),
		leak("bytes of heap", before.HeapBytes, v.HeapBytes, heapSlack*v.Processes),
	)
}
