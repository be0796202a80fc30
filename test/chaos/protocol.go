package main

import (
	"encoding/json"
	"log"
	"os"
)

// request is a line on the service's standard input.
type request string

const (
	reportVitals    request = "vitals"
	holdHandlers    request = "hold"
	releaseHandlers request = "release"
)

// report is a line on the service's standard output. One of its fields is set.
type report struct {
	Ready  bool    `json:",omitempty"`
	Call   *call   `json:",omitempty"`
	Vitals *vitals `json:",omitempty"`
}

// call is one call of the handler.
type call struct {
	Number    int
	Succeeded bool
}

// send writes without a buffer, so what has been reported outlives a SIGKILL.
func (r report) send() {
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		log.Fatal(err)
	}
}
