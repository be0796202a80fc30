// Command withbroker runs a command with AMQP_URL set to a working RabbitMQ, and installs what it needs. The Makefile uses it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strings"

	"github.com/spillway/spillway/internal/testbroker"
)

const composeURL = "amqp://guest:guest@127.0.0.1:5672/"

func main() {
	private := flag.Bool("private", false, "the command also starts nodes of its own, so a server must be installed")
	only := flag.Bool("only-private", false, "the command needs an installed server, and no AMQP_URL")
	programs := flag.String("install", "", "other programs that the command needs, with commas; apt-get installs those that are missing")
	flag.Parse()
	log.SetFlags(0)
	log.SetPrefix("withbroker: ")
	// Ctrl-C reaches the command too. Stay, to clean up after it.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)

	needs := strings.FieldsFunc(*programs, func(r rune) bool { return r == ',' })
	if *private || *only {
		needs = append(needs, rabbitMQ)
	}
	if err := run(needs, !*only, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(needs []string, needsURL bool, command []string) error {
	if len(command) == 0 {
		return errors.New("no command is given")
	}
	if err := install(needs...); err != nil {
		return err
	}
	url := os.Getenv("AMQP_URL")
	switch {
	case url != "" || !needsURL:
	case os.Getenv("RABBITMQ_SERVER") == "" && answers("docker", "info") && answers("docker", "compose", "version"):
		log.Print(`starting RabbitMQ from compose.yaml; "docker compose down" stops it`)
		if err := passThrough(nil, "docker", "compose", "up", "--detach", "--wait"); err != nil {
			return err
		}
		url = composeURL
	default:
		if err := install(rabbitMQ); err != nil {
			return err
		}
		log.Print("starting a throwaway RabbitMQ node")
		nodes, err := testbroker.StartCluster(1)
		if err != nil {
			return err
		}
		defer nodes[0].Remove()
		url = nodes[0].URL()
	}
	return passThrough([]string{"AMQP_URL=" + url, testbroker.RequireEnv + "=1"}, command...)
}

func answers(command ...string) bool { return exec.Command(command[0], command[1:]...).Run() == nil }

func passThrough(env []string, command ...string) error {
	child := exec.Command(command[0], command[1:]...)
	child.Env = append(os.Environ(), env...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := child.Run(); err != nil {
		return fmt.Errorf("%s: %w", command[0], err)
	}
	return nil
}
