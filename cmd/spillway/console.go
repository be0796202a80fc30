package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/console"
)

// consoleOptions are the flags of the console command.
type consoleOptions struct {
	config               console.Config
	listen, settingsFile string
	readOnly             bool
}

func (a *app) consoleCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "console",
		Short: "Search, correct and replay failed messages in a browser",
		Long: `Serve a web page that groups, searches and shows the failed messages, and
replays, edits, drops and exports them. It prints a link that holds a secret:
whoever has the link and can reach the port can use the console.

It runs until it is interrupted, and logs each action.`,
		Example: "  spillway console\n  spillway console --read-only --management-url http://localhost:15672",
	}
	o := consoleOptions{listen: "127.0.0.1:8425"}
	flags := command.Flags()
	flags.Var(textFlag(&o.listen), "listen", "the `ADDRESS` to serve on; port 0 is any free one")
	flags.BoolVar(&o.readOnly, "read-only", false, "allow no replay, edit, drop or order to the fleet")
	flags.Var(textFlag(&o.config.ManagementURL), "management-url", "the management plugin's `URL`, for the wait queues and the doctor's findings")
	flags.Var(textFlag(&o.settingsFile), "settings", "the service's settings `FILE`, if it renames queues")
	// This hides the root's flag, which takes one queue.
	flags.VarP(queuesFlag(&o.config.Queues), "queue", "q", "show this `QUEUE` of failed messages; may be repeated (default error.queue and dlx_queue)")
	flags.Var(queuesFlag(&o.config.WaitQueues), "wait-queue", "show the depth of this wait `QUEUE`; may be repeated")
	flags.Var(textFlag(&o.config.ReplayExchange), "exchange", "replay through this direct `EXCHANGE`, and not the default one")
	flags.Var(positiveFlag(&o.config.MaxMessages), "max-messages", "hold at most `N` messages of a queue (default 500000)")
	a.decoding.addFlags(command)
	_ = command.MarkFlagFilename("settings")

	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			// It is not quoted back, as it may be a URL with a password.
			return errors.New("console takes no arguments, only flags")
		}
		if _, _, err := net.SplitHostPort(o.listen); err != nil {
			return errors.New("--listen needs a host and a port, such as 127.0.0.1:8425")
		}
		return nil
	}
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if o.config.Codecs, err = a.decoding.load(); err != nil {
			return err
		}
		a.started = true
		o.config.URL, o.config.Timeout = cmp.Or(a.config.URL, os.Getenv(urlVariable), localBroker), a.config.Timeout
		if o.settingsFile != "" {
			if o.config.Settings, err = readSettings(o.settingsFile); err != nil {
				return err
			}
		}
		o.config.Settings = a.withFleetPrefix(o.config.Settings)
		return a.serveConsole(command.Context(), o)
	}
	return command
}

func (a *app) serveConsole(ctx context.Context, o consoleOptions) error {
	// The secret is the path's prefix. A cookie would also be sent to every other port of the host.
	prefix := "/" + rand.Text() + "/"
	o.config.Authorize = func(r *http.Request, action console.Action) bool {
		hasSecret := subtle.ConstantTimeCompare([]byte(r.URL.Path[:min(len(r.URL.Path), len(prefix))]), []byte(prefix)) == 1
		return hasSecret && (!o.readOnly || action == console.View || action == console.Export)
	}
	if account, err := user.Current(); err == nil {
		o.config.User = func(*http.Request) string { return account.Username }
	}
	o.config.Audit = a.logAction
	handler, err := console.New(o.config)
	if err != nil {
		return err
	}
	defer handler.Close()

	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return advise(err, "Choose another address with --listen.")
	}
	defer listener.Close()
	address := listener.Addr().(*net.TCPAddr)
	host := address.IP.String()
	if !address.IP.IsLoopback() {
		a.note("Warning: other machines can reach %s, and the link and the messages travel unencrypted.", oneLine(o.listen))
	}
	if address.IP.IsUnspecified() {
		host = "localhost"
	}
	a.note("The console is at this link, which is its password. Stop it with Ctrl-C.")
	if err := a.printf("http://%s%s", net.JoinHostPort(host, strconv.Itoa(address.Port)), prefix); err != nil {
		return err
	}

	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (a *app) logAction(e console.Event) {
	outcome := "begun"
	if e.Ended {
		outcome = fmt.Sprint(e.Done, " done")
	}
	if e.Err != nil {
		outcome += "; " + e.Err.Error()
	}
	what := counted(len(e.IDs), "message") + " in " + e.Queue
	if e.IDs == nil {
		what = e.Queue // It is an order to the fleet.
	}
	if e.To != "" {
		what += " to " + e.To
	}
	// Not a.note, which is for one goroutine.
	fmt.Fprintln(a.stderr, oneLine(fmt.Sprintf("%s %s of %s: %s", time.Now().Format(time.DateTime), e.Action, what, outcome)))
}
