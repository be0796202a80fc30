// Package testbroker gives tests a real RabbitMQ: a shared one, or a node of their own to kill and reconfigure.
package testbroker

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// RequireEnv names the variable that turns a missing broker from a skip into a failure.
const RequireEnv = "SPILLWAY_REQUIRE_BROKER"

const (
	// Patience is how long a test waits for something that should happen at once.
	Patience     = 60 * time.Second
	pollInterval = 20 * time.Millisecond
)

var (
	throwaway []*Node
	sharedURL = sync.OnceValues(func() (url string, err error) {
		if url := os.Getenv("AMQP_URL"); url != "" {
			return url, nil
		}
		if throwaway, err = StartCluster(1); err != nil {
			return "", err
		}
		return throwaway[0].URL(), nil
	})
	reportSkip sync.Once
)

// Main runs a package's tests, removes the shared broker if it was started for them, and fails on leaked goroutines.
func Main(m goleak.TestingM, leaks ...goleak.Option) {
	goleak.VerifyTestMain(runFunc(func() int {
		code := m.Run()
		for _, node := range append(throwaway, managed...) {
			node.Remove()
		}
		return code
	}), leaks...)
}

type runFunc func() int

func (run runFunc) Run() int { return run() }

// Shared returns a client of the broker at AMQP_URL, or else of a throwaway node.
// Others use that broker too: keep to the client's own names.
func Shared(t testing.TB) *Client {
	t.Helper()
	url, err := sharedURL()
	requireBroker(t, err)
	return Connect(t, url)
}

// Private starts a node for this test alone, with these extra lines in its rabbitmq.conf.
func Private(t testing.TB, config ...string) *Node {
	t.Helper()
	nodes, err := StartCluster(1, config...)
	requireBroker(t, err)
	t.Cleanup(nodes[0].Remove)
	return nodes[0]
}

// PrivateCluster is [Private] for a cluster of size nodes.
func PrivateCluster(t testing.TB, size int, config ...string) []*Node {
	t.Helper()
	nodes, err := StartCluster(size, config...)
	requireBroker(t, err)
	for _, node := range nodes {
		t.Cleanup(node.Remove)
	}
	return nodes
}

// All reports whether slow tests are wanted too.
func All() bool { return os.Getenv("SPILLWAY_TEST_ALL") == "1" }

// Slow skips a test unless [All] are wanted.
func Slow(t testing.TB) {
	t.Helper()
	if !All() {
		t.Skip("slow: set SPILLWAY_TEST_ALL=1 to run it")
	}
}

func requireBroker(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNotInstalled) && os.Getenv(RequireEnv) == "" {
		reportSkip.Do(func() { fmt.Fprintf(os.Stderr, "skipping tests that need a broker: %v\n", err) })
		t.Skip(err)
	}
	require.NoError(t, err)
}

// Receive returns the next value from signals, and fails the test if none comes.
func Receive[T any](t testing.TB, signals <-chan T) T {
	t.Helper()
	select {
	case value := <-signals:
		return value
	case <-time.After(Patience):
		require.FailNow(t, "no signal came within "+Patience.String())
		panic("unreachable")
	}
}

// Eventually polls for a state of the broker, which sends no signal of its own.
func Eventually(t testing.TB, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !reached(); time.Sleep(pollInterval) {
		require.False(t, time.Now().After(deadline), "gave up waiting until "+what)
	}
}
