// Command spillway shows what is in a RabbitMQ error queue and why, and replays, drops, exports and imports it.
//
// Run "spillway help", or see docs/cli.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal winds the work down, and a second ends the process.
	context.AfterFunc(ctx, stop)
	// After "spillway list | head", the queue still has to be handed back in order.
	signal.Ignore(syscall.SIGPIPE)

	os.Exit(run(ctx, newTerminal(os.Stdin, os.Stdout, os.Stderr), os.Args[1:]))
}
