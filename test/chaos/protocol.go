package main

import (
	"encoding/json"
	"log"
	"os"
)

// request is a line on the service's standard input.
type request string

const (
	reportVitals request = "vitals"
	// hangOne makes the next call with a healthy message hang, until its context ends or release is asked.
	hangOne request = "hang"
	release request = "release"
	// While the dependency is down, every call is refused with middleware.Unavailable.
	dependencyDown request = "down"
	dependencyUp   request = "up"
)

// report is a line on the service's standard output. One of its fields is set.
type report struct {
	Ready  bool    `json:",omitempty"`
	Call   *call   `json:",omitempty"`
	Vitals *vitals `json:",omitempty"`
	// Alarm says that the service has logged an error, or that its health is bad.
	Alarm bool `json:",omitempty"`
}

// call is one call of the handler, with the inbox around it if there is one.
type call struct {
	Number, Attempt int
	Ending          ending
	// Process is the service's process ID. Began and Ended are in Unix nanoseconds.
	Process      int
	Began, Ended int64
}

// ending is how a call ended.
type ending int

const (
	failed ending = iota
	succeeded
	// refused is a call during an outage, and hung one that was made to outlast the consumer timeout.
	refused
	hung
)

// send writes without a buffer, so what has been reported outlives a SIGKILL.
func (r report) send() {
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		log.Fatal(err)
	}
}
