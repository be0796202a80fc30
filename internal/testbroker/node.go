package testbroker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

const bootTimeout = 2 * time.Minute

// Management is the plugin that serves the HTTP API.
const Management = "rabbitmq_management"

// ErrNotInstalled means that this machine has no RabbitMQ server to start.
var ErrNotInstalled = errors.New("rabbitmq-server is not installed: install it, or set RABBITMQ_SERVER to its start script")

// Node is a private RabbitMQ node on loopback. It dies with the process that started it.
type Node struct {
	// Name is the node's Erlang name, and Port its AMQP port.
	Name string
	Port int

	managementPort int

	script string
	dir    string
	env    []string
	server *Process
	epmd   *Process
}

// ServerScript finds the script that starts RabbitMQ as the current user.
func ServerScript() (string, error) {
	onPath, _ := exec.LookPath("rabbitmq-server")
	// Debian's script on PATH switches user, so the real one comes first.
	for _, script := range []string{os.Getenv("RABBITMQ_SERVER"), "/usr/lib/rabbitmq/bin/rabbitmq-server", onPath} {
		if _, err := os.Stat(script); err == nil {
			return script, nil
		} else if script != "" && script == os.Getenv("RABBITMQ_SERVER") {
			return "", fmt.Errorf("RABBITMQ_SERVER: %w", err)
		}
	}
	return "", ErrNotInstalled
}

// StartCluster starts size nodes that form one cluster, each with these extra lines in its rabbitmq.conf.
// Remove the first node last: it owns the name server that they share.
func StartCluster(size int, config ...string) ([]*Node, error) {
	return StartClusterWithPlugins(size, nil, config...)
}

// PrivateWithPlugins is [Private] with plugins on, such as [Management] or "rabbitmq_consistent_hash_exchange".
func PrivateWithPlugins(t testing.TB, plugins []string, config ...string) *Node {
	t.Helper()
	nodes, err := StartClusterWithPlugins(1, plugins, config...)
	requireBroker(t, err)
	t.Cleanup(nodes[0].Remove)
	return nodes[0]
}

// StartClusterWithPlugins is [StartCluster] with plugins on.
func StartClusterWithPlugins(size int, plugins []string, config ...string) (nodes []*Node, err error) {
	script, err := ServerScript()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			for _, node := range nodes {
				node.Remove()
			}
		}
	}()

	epmdPort := FreePort()
	for i := range size {
		node, err := newNode(script, fmt.Sprintf("spillway%d-%d@localhost", epmdPort, i), epmdPort)
		if err != nil {
			return nodes, err
		}
		nodes = append(nodes, node)
		if err := node.configure(plugins, config); err != nil {
			return nodes, err
		}
		if i == 0 {
			if node.epmd, err = StartProcess(node.env, node.path("epmd.log"), "epmd"); err != nil {
				return nodes, err
			}
		}
	}
	failures := make([]error, size)
	var booting sync.WaitGroup
	for i, node := range nodes {
		booting.Go(func() { failures[i] = node.Start() })
	}
	booting.Wait()
	if err := errors.Join(failures...); err != nil {
		return nodes, err
	}
	for _, node := range nodes[1:] {
		if err := node.join(nodes[0]); err != nil {
			return nodes, err
		}
	}
	return nodes, nil
}

// join does what stop_app, join_cluster and start_app do, without three starts of rabbitmqctl.
func (n *Node) join(other *Node) error {
	// The boot goes on for a moment after await_startup, and a stop in that moment halts the node.
	_, err := n.Eval(fmt.Sprintf(`
		ok = rabbit:await_startup(),
		ok = rpc:call('%[1]s', rabbit, await_startup, []),
		(fun Booted() -> init:get_status() =:= {started, started} orelse begin timer:sleep(20), Booted() end end)(),
		ok = rabbit:stop(),
		ok = case code:which(rabbit_db_cluster) of
			non_existing -> rabbit_mnesia:join_cluster('%[1]s', disc);
			_ -> rabbit_db_cluster:join('%[1]s', disc)
		end,
		ok = rabbit:start().`, other.Name))
	return err
}

func newNode(script, name string, epmdPort int) (*Node, error) {
	dir, err := os.MkdirTemp("", "spillway-rabbitmq-")
	if err != nil {
		return nil, err
	}
	n := &Node{Name: name, Port: FreePort(), script: script, dir: dir}
	// Schedulers that spin while idle would take the cores from the tests.
	const noSpinning = "+sbwt none +sbwtdcpu none +sbwtdio none"
	const erlangFlags = noSpinning + " -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
	n.env = append(os.Environ(),
		"PATH="+filepath.Dir(script)+string(os.PathListSeparator)+os.Getenv("PATH"),
		"HOME="+dir,
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT="+strconv.Itoa(epmdPort),
		"ERL_CRASH_DUMP_SECONDS=0",
		"RABBITMQ_NODENAME="+name,
		"RABBITMQ_DIST_PORT="+strconv.Itoa(FreePort()),
		"RABBITMQ_CONF_ENV_FILE="+n.path("rabbitmq-env.conf"),
		"RABBITMQ_CONFIG_FILE="+n.path("rabbitmq.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE="+n.path("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+n.path("enabled_plugins"),
		"RABBITMQ_MNESIA_BASE="+n.path("data"),
		"RABBITMQ_LOG_BASE="+n.path("log"),
		"RABBITMQ_CTL_ERL_ARGS="+noSpinning,
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+erlangFlags,
	)
	return n, nil
}

func (n *Node) configure(plugins, config []string) error {
	lines := append([]string{fmt.Sprintf("listeners.tcp.default = 127.0.0.1:%d", n.Port)}, config...)
	if slices.Contains(plugins, Management) {
		n.managementPort = FreePort()
		lines = append(lines, "management.tcp.ip = 127.0.0.1", fmt.Sprintf("management.tcp.port = %d", n.managementPort))
	}
	for name, content := range map[string]string{
		"rabbitmq.conf":   strings.Join(lines, "\n") + "\n",
		"enabled_plugins": "[" + strings.Join(plugins, ",") + "].\n",
		".erlang.cookie":  strings.Split(n.Name, "-")[0],
		// The broker looks for overdue acks once a minute, which no test can wait for.
		"advanced.config": "[{rabbit, [{channel_tick_interval, 500}]}].\n",
	} {
		if err := os.WriteFile(n.path(name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) path(name string) string { return filepath.Join(n.dir, name) }

// URL returns the node's address for the guest user.
func (n *Node) URL() string { return fmt.Sprintf("amqp://guest:guest@127.0.0.1:%d/", n.Port) }

// ManagementURL returns the address, with no login, of a node that has the [Management] plugin.
// The API is up when [Node.Start] returns.
func (n *Node) ManagementURL() string { return fmt.Sprintf("http://127.0.0.1:%d", n.managementPort) }

// Start boots the node with the data that it had, and returns when it accepts connections.
func (n *Node) Start() (err error) {
	if n.server, err = StartProcess(n.env, n.path("server.log"), n.script); err != nil {
		return err
	}
	for deadline := time.After(bootTimeout); ; {
		connection, err := amqp.Dial(n.URL())
		if err == nil {
			return errors.Join(connection.Close(), n.awaitManagement())
		}
		select {
		case <-time.After(pollInterval):
			continue
		case <-n.server.Exited():
		case <-deadline:
		}
		output, _ := os.ReadFile(n.path("server.log"))
		return fmt.Errorf("RabbitMQ did not start: %w\n%s", err, output)
	}
}

// awaitManagement is needed because the API gives every queue as down until the node's boot is over, which is after it accepts connections.
func (n *Node) awaitManagement() (err error) {
	if n.managementPort != 0 {
		_, err = n.Eval("ok = rabbit:await_startup().")
	}
	return err
}

// Kill ends the node with SIGKILL, and keeps its data.
func (n *Node) Kill() { n.server.Kill() }

// Remove kills the node and deletes its data.
func (n *Node) Remove() {
	n.server.Kill()
	n.epmd.Kill()
	_ = os.RemoveAll(n.dir)
}

// Ctl runs rabbitmqctl on the node and returns its output.
func (n *Node) Ctl(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), bootTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, filepath.Join(filepath.Dir(n.script), "rabbitmqctl"), append([]string{"--quiet"}, args...)...)
	// Linux shares the cores among sessions, and that of the tests is the most crowded.
	command.Env, command.SysProcAttr = n.env, &syscall.SysProcAttr{Setsid: true}
	output, err := command.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("rabbitmqctl %s: %w\n%s", args[0], err, output)
	}
	return string(output), nil
}

// givenPorts has the ports that FreePort has returned, whose servers may not listen yet.
var givenPorts sync.Map

// FreePort returns a loopback port that nothing listens on.
func FreePort() int {
	// Below the range of outgoing connections, one of which could take the port while its node is down.
	const lowest, span = 10_000, 20_000
	for {
		port := lowest + rand.IntN(span)
		if _, given := givenPorts.LoadOrStore(port, nil); given {
			continue
		}
		if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
}

var (
	// managed holds the node that a package's virtual hosts share, for Main to remove.
	managed      []*Node
	startManaged = sync.OnceValue(func() (err error) {
		managed, err = StartClusterWithPlugins(1, []string{Management})
		return err
	})
)

// VirtualHost is a test's own, on a node with the [Management] plugin. Policies set in it touch no other test.
type VirtualHost struct {
	*Client
	// VirtualHost is its name.
	VirtualHost   string
	ManagementURL string
	// Node is shared with other tests.
	Node *Node
}

// NewVirtualHost adds a virtual host to a node that is started once for the package. It needs [Main].
func NewVirtualHost(t testing.TB) *VirtualHost {
	t.Helper()
	requireBroker(t, startManaged())
	return managed[0].NewVirtualHost(t)
}

// NewVirtualHost adds a virtual host to a node that has the [Management] plugin. It lasts as long as the node.
func (n *Node) NewVirtualHost(t testing.TB) *VirtualHost {
	t.Helper()
	name := fmt.Sprintf("test-%x", rand.Uint64())
	v := &VirtualHost{Client: Connect(t, n.URL()+name), VirtualHost: name, ManagementURL: n.ManagementURL(), Node: n}
	// Whoever adds a virtual host gets every permission in it.
	v.Request(http.MethodPut, "vhosts/{vhost}", struct{}{})
	return v
}

// SetPolicy adds or replaces a policy for queues.
func (v *VirtualHost) SetPolicy(name, pattern string, priority int, definition map[string]any) {
	v.t.Helper()
	v.Request(http.MethodPut, "policies/{vhost}/"+name,
		map[string]any{"pattern": pattern, "priority": priority, "apply-to": "queues", "definition": definition})
}

// Request calls the management API as guest, and returns its answer. In path, {vhost} stands for the virtual host.
func (v *VirtualHost) Request(method, path string, body any) []byte {
	v.t.Helper()
	encoded, err := json.Marshal(body)
	require.NoError(v.t, err)
	request, err := http.NewRequest(method, v.ManagementURL+"/api/"+strings.ReplaceAll(path, "{vhost}", v.VirtualHost), bytes.NewReader(encoded))
	require.NoError(v.t, err)
	request.SetBasicAuth("guest", "guest")
	request.Header.Set("Content-Type", "application/json")
	request.Close = true

	response, err := (&http.Client{Timeout: Patience}).Do(request)
	require.NoError(v.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(v.t, err)
	require.Less(v.t, response.StatusCode, http.StatusMultipleChoices, "%s %s: %s", method, path, answer)
	return answer
}
