package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/testbroker"
)

// brokerTimers shorten two waits that a run could not sit out: 180 s before a
// wait queue tries a failed dead-lettering again, and 5 s between a quorum queue's counts.
const brokerTimers = "-rabbit dead_letter_worker_publisher_confirm_timeout 5000 -rabbit quorum_tick_interval 1000"

// cluster is a scenario's brokers. The harness reaches them directly, and not through the proxies.
type cluster []*testbroker.Node

func startCluster(size int) (cluster, error) {
	if err := os.Setenv("RABBITMQ_SERVER_START_ARGS", brokerTimers); err != nil {
		return nil, err
	}
	return testbroker.StartCluster(size)
}

func (c cluster) remove() {
	for _, node := range slices.Backward(c) {
		node.Remove()
	}
}

// dial connects to the first node that answers.
func (c cluster) dial() (*amqp.Connection, error) {
	var failures error
	for _, node := range c {
		connection, err := amqp.Dial(node.URL())
		if err == nil {
			return connection, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

// do runs work on a connection of its own, so that the harness holds no channel when they are counted.
func (c cluster) do(work func(*amqp.Channel) error) error {
	connection, err := c.dial()
	if err != nil {
		return err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	if err != nil {
		return err
	}
	return work(channel)
}

func (c cluster) version() (string, error) {
	connection, err := c.dial()
	if err != nil {
		return "", err
	}
	defer connection.Close()
	return fmt.Sprint(connection.Properties["version"]), nil
}

// leaderOf returns the index of the node that leads a queue.
func (c cluster) leaderOf(queue string) (int, error) {
	if len(c) == 1 {
		return 0, nil
	}
	queues, err := list[struct{ Name, Leader string }](c, "list_queues", "name", "leader")
	if err != nil {
		return 0, err
	}
	for _, q := range queues {
		if i := slices.IndexFunc(c, func(node *testbroker.Node) bool { return node.Name == q.Leader }); q.Name == queue && i >= 0 {
			return i, nil
		}
	}
	return 0, fmt.Errorf("queue %s has no leader", queue)
}

// checkEmpty returns an error if any queue holds a message, delivered or not.
func (c cluster) checkEmpty() error {
	type depth struct {
		Name     string
		Messages int
	}
	queues, err := list[depth](c, "list_queues", "name", "messages")
	for _, q := range queues {
		if q.Messages > 0 {
			err = errors.Join(err, fmt.Errorf("%s holds %d", q.Name, q.Messages))
		}
	}
	return err
}

func (c cluster) channels() (int, error) {
	channels, err := list[struct{}](c, "list_channels", "number")
	return len(channels), err
}

// list returns the rows that a rabbitmqctl command prints for the whole cluster.
func list[Row any](c cluster, command ...string) (rows []Row, err error) {
	output, err := c[0].Ctl(append(command, "--formatter", "json")...)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal([]byte(output), &rows); err != nil {
		return nil, fmt.Errorf("rabbitmqctl %s: %w in %q", command[0], err, output)
	}
	return rows, nil
}
