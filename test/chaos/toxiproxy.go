package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/spillway/spillway/internal/testbroker"
)

// proxy is a toxiproxy server that stands before one node.
// It is a program of its own, and is driven over HTTP, so that it stays out of go.mod.
type proxy struct {
	server *testbroker.Process
	api    string
	port   int
}

type object = map[string]any

const (
	proxyPath  = "/proxies/amqp"
	toxicsPath = proxyPath + "/toxics"
)

// bothStreams are toxiproxy's names for the way to the broker and the way back.
var bothStreams = []string{"upstream", "downstream"}

func startProxy(ctx context.Context, program, logFile string, upstreamPort int) (*proxy, error) {
	apiPort := testbroker.FreePort()
	server, err := testbroker.StartProcess(os.Environ(), logFile, program, "-host", "127.0.0.1", "-port", strconv.Itoa(apiPort))
	if err != nil {
		return nil, err
	}
	p := &proxy{server: server, api: "http://" + loopback(apiPort), port: testbroker.FreePort()}
	err = retry(ctx, "toxiproxy to start", func() error {
		return p.request(http.MethodPost, "/proxies", object{"name": "amqp", "listen": loopback(p.port), "upstream": loopback(upstreamPort)})
	})
	if err == nil {
		// These stay, at 0: removing one that holds data for a closed connection hangs toxiproxy.
		err = p.addToxic(bothStreams, "latency")
	}
	if err != nil {
		server.Kill()
		return nil, err
	}
	return p, nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// url asks for heartbeats so frequent that the longer silences end a connection, and the shorter ones do not.
func (p *proxy) url() string { return "amqp://guest:guest@" + loopback(p.port) + "/?heartbeat=2" }

// enable with false closes every connection, and refuses new ones.
func (p *proxy) enable(on bool) error {
	return p.request(http.MethodPatch, proxyPath, object{"enabled": on})
}

// delay holds data back for d, and with 0 lets go of what it holds.
func (p *proxy) delay(streams []string, d time.Duration) error {
	return forEach(streams, func(stream string) error {
		return p.request(http.MethodPatch, toxicsPath+"/latency_"+stream, object{"attributes": object{"latency": d.Milliseconds()}})
	})
}

func (p *proxy) addToxic(streams []string, toxic string) error {
	return forEach(streams, func(stream string) error {
		return p.request(http.MethodPost, toxicsPath, object{"type": toxic, "stream": stream})
	})
}

func (p *proxy) removeToxic(streams []string, toxic string) error {
	return forEach(streams, func(stream string) error {
		return p.request(http.MethodDelete, toxicsPath+"/"+toxic+"_"+stream, nil)
	})
}

func forEach(streams []string, apply func(stream string) error) error {
	for _, stream := range streams {
		if err := apply(stream); err != nil {
			return err
		}
	}
	return nil
}

func (p *proxy) request(method, path string, body object) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequest(method, p.api+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	response, err := (&http.Client{Timeout: patience}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		reason, _ := io.ReadAll(response.Body)
		return fmt.Errorf("toxiproxy: %s %s: %s: %s", method, path, response.Status, reason)
	}
	return nil
}
