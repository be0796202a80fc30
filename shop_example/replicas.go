package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/spillway/spillway/shop_example/shop"
)

// replica is a goroutine here, with connections of its own to the broker. In production it would be a process.
type replica struct {
	url  string
	stop func() error
}

// startReplica returns once the new replica serves.
func (d *day) startReplica(ctx context.Context, version string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	config := d.config
	config.Settings.Fleet.Version = version
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan error, 1)
	go func() {
		defer listener.Close()
		stopped <- shop.Run(running, config, listener)
	}()
	r := &replica{url: "http://" + listener.Addr().String(), stop: func() error { cancel(); return <-stopped }}

	// The listener holds this request until the replica serves it, or has failed to start.
	if _, err := r.request(ctx, http.MethodGet, "/health", nil); err != nil {
		return fmt.Errorf("a replica did not start: %w", cmp.Or(r.stop(), err))
	}
	d.replicas = append(d.replicas, r)
	return nil
}

// stopReplicas stops so many of the oldest, as SIGTERM would.
func (d *day) stopReplicas(count int) (err error) {
	for _, r := range d.replicas[:count] {
		err = errors.Join(err, r.stop())
	}
	d.replicas = d.replicas[count:]
	return err
}

// request sends body as JSON, and returns the response's status code.
func (r *replica) request(ctx context.Context, method, path string, body any) (int, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, method, r.url+path, bytes.NewReader(text))
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}
