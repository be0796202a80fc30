package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/testbroker"
)

// brokerTimers shorten the waits that a run could not sit out: 180 s before a wait queue
// tries a failed dead-lettering again, and 5 s between a quorum queue's counts.
const brokerTimers = "-rabbit dead_letter_worker_publisher_confirm_timeout 3000 -rabbit quorum_tick_interval 500"

// oneScheduler saves the nodes of a cluster the cost of competing for a few cores.
const oneScheduler = "+S 1:1"

// cluster is a scenario's brokers. The harness reaches them directly, and not through the proxies.
type cluster []*testbroker.Node

func startCluster(size int, ackTimeout time.Duration) (cluster, error) {
	if err := os.Setenv("RABBITMQ_SERVER_START_ARGS", oneScheduler+" "+brokerTimers); err != nil {
		return nil, err
	}
	return testbroker.StartCluster(size, fmt.Sprint("consumer_timeout = ", ackTimeout.Milliseconds()))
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
		connection, err := amqp.DialConfig(node.URL(), amqp.Config{Heartbeat: 2 * time.Second, Dial: amqp.DefaultDial(brokerTimeout)})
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

// leaderOf returns the node that leads a queue.
func (c cluster) leaderOf(queue string) (*testbroker.Node, error) {
	if len(c) == 1 {
		return c[0], nil
	}
	leader, err := c[0].Eval(fmt.Sprintf(`
		{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)),
		{ok, _, {_, Leader}} = ra:members(amqqueue:get_pid(Queue)),
		Leader.`, queue))
	if err != nil {
		return nil, err
	}
	for _, node := range c {
		if strings.Contains(leader, node.Name) {
			return node, nil
		}
	}
	return nil, fmt.Errorf("queue %s is led by the unknown node %s", queue, leader)
}

// checkEmpty returns an error if any queue but the excepted ones holds a message, delivered or not.
func (c cluster) checkEmpty(except ...string) error {
	// A queue that is down has no number, and so is listed too. Only its leader's node counts a quorum queue.
	for _, node := range c {
		full, err := node.Eval(fmt.Sprintf(`
			Except = string:split(%q, " ", all),
			[{binary_to_list(Name), Depth} ||
				[{name, {resource, _, _, Name}}, {messages, Depth}] <- rabbit_amqqueue:info_all(<<"/">>, [name, messages]),
				Depth =/= 0, not lists:member(binary_to_list(Name), Except)].`, strings.Join(except, " ")))
		if err != nil {
			return err
		}
		if full != "[]" {
			return fmt.Errorf("these hold messages: %s", full)
		}
	}
	return nil
}

func (c cluster) channels() (int, error) {
	count, err := c[0].Eval("length(rabbit_channel:list()).")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(count)
}

// isolate cuts a node off from the others, and not from its clients. With a wrong cookie, neither side can connect again.
func (c cluster) isolate(node *testbroker.Node) error {
	version, err := c.version()
	if err != nil {
		return err
	}
	// Mnesia, which RabbitMQ 3 keeps its topology in, mends a partition only if the minority has stopped.
	if strings.HasPrefix(version, "3.") {
		if _, err := node.Eval("application:set_env(rabbit, cluster_partition_handling, pause_minority)."); err != nil {
			return err
		}
	}
	_, err = node.Eval(fmt.Sprintf("[begin erlang:set_cookie(N, partitioned), erlang:disconnect_node(N) end || N <- %s].", c.others(node)))
	return err
}

// rejoin ends isolate, and returns when the node serves again.
func (c cluster) rejoin(ctx context.Context, node *testbroker.Node) error {
	return retry(ctx, "the node to rejoin", func() error {
		_, err := node.Eval(fmt.Sprintf(`
			[erlang:set_cookie(N, erlang:get_cookie()) || N <- %[1]s],
			[pong = net_adm:ping(N) || N <- %[1]s],
			true = rabbit:is_booted(node()).`, c.others(node)))
		return err
	})
}

// others returns the names of all nodes but one, as an Erlang list.
func (c cluster) others(node *testbroker.Node) string {
	var atoms []string
	for _, other := range c {
		if other != node {
			atoms = append(atoms, "'"+other.Name+"'")
		}
	}
	return "[" + strings.Join(atoms, ", ") + "]"
}

func processID(node *testbroker.Node) (int, error) {
	id, err := node.Eval("list_to_integer(os:getpid()).")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(id)
}

func setWatermark(node *testbroker.Node, fraction string) error {
	_, err := node.Eval("vm_memory_monitor:set_vm_memory_high_watermark(" + fraction + ").")
	return err
}
