// Package console is a web page for the messages that have failed: it groups, searches and shows them,
// and replays, edits, drops and exports them. It needs only the broker, and is the library under "spillway console".
//
// AMQP cannot peek, so every look at a queue is a delivery of all its messages. A console therefore reads
// a queue once, into a snapshot that all viewers share, and reads it again only when somebody asks.
// An action is one pass over exactly the messages that the person confirmed.
//
// Snapshots and actions live in the process, so all requests of one person must reach the same one.
package console

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway/codec"
	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/preset"
)

const (
	defaultTimeout     = 30 * time.Second
	defaultMaxMessages = 500_000
	defaultMaxBytes    = 1 << 30
	// idleLife is how long a snapshot that nobody looks at is kept, and jobLife the same for an action's page.
	idleLife = 15 * time.Minute
	jobLife  = time.Hour
	// exportLife is how long an export that nobody has downloaded is kept. It may be the last copy of its messages.
	exportLife = 24 * time.Hour
)

// Action is something that Config.Authorize can allow. Later releases may add more.
type Action string

const (
	// View opens every page, bodies included. The other actions need it too.
	View Action = "view"
	// Replay sends messages back to the queue that they failed in, or to one that the person names.
	Replay Action = "replay"
	// Edit is Replay for one message, with a body that the person has written.
	Edit Action = "edit"
	// Drop deletes messages.
	Drop Action = "drop"
	// Export downloads messages as they are, whatever Config.Display hides.
	Export Action = "export"
)

// Config says what a Console shows, and to whom. URL and Authorize are required.
// Its functions may be called from several goroutines at once.
type Config struct {
	// URL is the broker's amqp or amqps URL. No page shows its password.
	URL string
	// TLS, if set, is used for amqps and for the management API.
	TLS *tls.Config
	// Credentials, if set, replaces the URL's login, as preset.WithCredentials does. A token is renewed before it expires.
	Credentials func(ctx context.Context) (user, password string, err error)
	// Timeout bounds each wait for the broker. The default is 30 seconds.
	Timeout time.Duration

	// Settings are the service's, for the names in their Topology and Fleet. The default is preset.DefaultSettings.
	Settings *preset.Settings
	// Queues names the queues of failed messages. The default is the error and dead-letter queues of Settings.
	Queues []string
	// WaitQueues names wait queues whose depths to show. With a ManagementURL they are found without this.
	WaitQueues []string
	// ManagementURL, if set, is the address of RabbitMQ's management plugin. The console then shows the doctor's findings.
	ManagementURL string
	// ReplayExchange is errorqueue.ReplayOptions.Exchange, for a user who may not write to the default exchange.
	ReplayExchange string

	// Codecs decodes bodies, to show, search and edit them. The default goes by what each message declares.
	Codecs *codec.Set

	// Authorize reports whether the request may do the action. It is also asked which buttons to show,
	// so a call does not mean that anything is being done.
	Authorize func(*http.Request, Action) bool
	// User, if set, names who makes a request, for Audit and for the history of replayed messages.
	User func(*http.Request) string
	// Audit, if set, is called before a confirmed action touches the queue, and again when it has ended.
	Audit func(Event)
	// Display, if set, changes a message before the console stores, searches or shows it: it redacts secrets,
	// or decodes a binary body. It has a copy of the body and of the top level of the headers.
	// Replays and exports use the original, and a message whose body it changes cannot be edited.
	// It does not see held keys, so with it those are shown by their digests, and the log leaves out what was selected.
	//
	// It gets a body decoded, with no content encoding, and as application/json if that is what the body has become.
	// Unless Codecs is set, it first gets such a body as it is stored, and is called again only if it leaves that alone.
	Display func(*errorqueue.Message)

	// MaxMessages and MaxBytes bound the snapshot of one queue, which is in a temporary file.
	// Pages say how many messages are left out. The defaults are 500,000 and 1 GiB.
	MaxMessages int
	MaxBytes    int64
}

// Event tells Config.Audit of an action.
type Event struct {
	Action Action
	// User is from Config.User, for the request that confirmed the action.
	User string
	// Queue holds the messages, and To is where a replay sends them if that is not their origin.
	// For an order to the fleet, Queue is the work queue, and Done counts the replicas that obeyed.
	Queue, To string
	// IDs has an entry for each message that the person confirmed.
	IDs []string

	// Ended is false before the action. After it, the fields below are set.
	Ended bool
	// Done is how many messages were replayed, dropped or exported.
	Done int
	// Report says which ones left the queue, and which were kept and why. It is zero for an export.
	Report errorqueue.Report
	// Err is context.Canceled if the action was cancelled.
	Err error
}

// Console is an http.Handler. Mount it under any path that ends in a slash, with or without http.StripPrefix.
type Console struct {
	config  Config
	address broker.Address
	handler http.Handler
	tasks   *tasks
	queues  []*parkingQueue
	monitor *monitor
	fleet   *fleetAccess
	jobs    jobs
}

// New returns a Console. It connects when a page is first asked for, so it also starts while the broker is down.
func New(config Config) (*Console, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	address, err := broker.Config{URI: config.URL}.Address()
	if err != nil {
		return nil, err
	}
	c := &Console{config: config, address: address, tasks: newTasks()}
	if c.fleet, err = newFleetAccess(config, c.tasks); err != nil {
		return nil, err
	}
	for _, name := range config.Queues {
		c.queues = append(c.queues, &parkingQueue{name: name, config: config, tasks: c.tasks, fleet: c.fleet})
	}
	c.monitor = newMonitor(config, c.tasks, c.queues)
	c.handler = c.newHandler()
	c.tasks.start(c.forgetUnused)
	return c, nil
}

func (c Config) withDefaults() (Config, error) {
	switch {
	case c.URL == "":
		return c, errors.New("the console needs the broker's URL")
	case c.Authorize == nil:
		return c, errors.New("the console needs an Authorize function, and allows nothing without one")
	case c.Timeout < 0 || c.MaxMessages < 0 || c.MaxBytes < 0:
		return c, errors.New("the console's Timeout, MaxMessages and MaxBytes must not be negative")
	}
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	c.MaxMessages = cmp.Or(c.MaxMessages, defaultMaxMessages)
	c.MaxBytes = cmp.Or(c.MaxBytes, defaultMaxBytes)
	if c.Settings == nil {
		settings := preset.DefaultSettings()
		c.Settings = &settings
	}
	if len(c.Queues) == 0 {
		c.Queues = slices.Compact([]string{c.Settings.Topology.Error.Queue, c.Settings.Topology.DeadLetter.Queue})
	}
	for i, name := range c.Queues {
		switch {
		case strings.Contains(name, topology.QueuePlaceholder):
			return c, fmt.Errorf("%q stands for many queues: name those that the console is to show", name)
		case slices.Contains(c.Queues[:i], name):
			return c, fmt.Errorf("the queue %q is named twice", name)
		}
	}
	if slices.Contains(c.Queues, "") || slices.Contains(c.WaitQueues, "") {
		return c, errors.New("a queue's name is empty")
	}
	return c, nil
}

// ServeHTTP serves a page. After Close it answers 503.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) { c.handler.ServeHTTP(w, r) }

// Close cancels running actions, waits until they have handed their messages back, and disconnects.
// The error is always nil.
func (c *Console) Close() error {
	c.tasks.stop()
	for _, q := range c.queues {
		q.close()
	}
	c.jobs.forget(0, 0)
	return c.fleet.client.Close()
}

// forgetUnused keeps a console that nobody visits from holding copies of messages.
func (c *Console) forgetUnused(ctx context.Context) {
	ticker := time.NewTicker(time.Minute)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			c.forget(idleLife, jobLife, exportLife)
		}
	}
}

func (c *Console) forget(snapshotsAfter, jobsAfter, exportsAfter time.Duration) {
	for _, q := range c.queues {
		q.forget(snapshotsAfter)
	}
	c.jobs.forget(jobsAfter, exportsAfter)
}

// tasks is the work that outlives a request.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc
	// mu orders start before stop.
	mu      sync.Mutex
	running sync.WaitGroup
}

func newTasks() *tasks {
	ctx, cancel := context.WithCancel(context.Background())
	return &tasks{ctx: ctx, cancel: cancel}
}

// start runs work on a goroutine of its own, unless stop has been called.
func (t *tasks) start(work func(context.Context)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil {
		t.running.Go(func() { work(t.ctx) })
	}
}

func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}
