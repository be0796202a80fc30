package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"log"
	"path/filepath"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"
	_ "modernc.org/sqlite" // "sqlite"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/shop_example/shop"
)

// day is the world around the shop: its bank, its customers and its operator.
type day struct {
	config   shop.Config
	out      *log.Logger
	bank     *bank
	replicas []*replica

	// operator and parked do what the spillway command does. parked is nil until a replica has declared its queue.
	operator *fleet.Client
	parked   *errorqueue.Queue

	// expected has what the customers have done, oldest first, to check the ledger against.
	expected []shop.Event
}

func newDay(ctx context.Context, url, name, dir string, out io.Writer) (d *day, err error) {
	d = &day{config: shop.NewConfig(name), out: log.New(out, "", 0), bank: &bank{}}
	d.config.BrokerURL, d.config.Bank, d.config.Logger = url, d.bank, watermill.NopLogger{}

	// A real shop would keep the default names, and be more patient.
	s := &d.config.Settings
	s.Fleet.Prefix = name + ".fleet"
	s.Topology.Error = preset.Destination{Exchange: name + ".parking", RoutingKey: "error", Queue: name + ".error.queue"}
	s.Topology.DeadLetter = preset.Destination{Exchange: name + ".parking", RoutingKey: "dlx", Queue: name + ".dlx_queue"}
	s.Retry.InitialInterval, s.Outage.ProbeInterval = 200*time.Millisecond, 200*time.Millisecond

	if d.operator, err = fleet.New(fleet.Config{URL: url, Prefix: s.Fleet.Prefix}); err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "shop.db")
	if d.config.DB, err = sql.Open("sqlite", file+"?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)"); err != nil {
		return nil, err
	}
	_, err = d.config.DB.ExecContext(ctx, shop.Schema)
	return d, err
}

// close stops the replicas, and leaves the broker as it was found.
func (d *day) close() error {
	errs := []error{d.stopReplicas(len(d.replicas)), d.operator.Close(), d.config.DB.Close()}
	if d.parked != nil {
		errs = append(errs, d.deleteQueues(), d.parked.Close())
	}
	return errors.Join(errs...)
}

func (d *day) deleteQueues() error {
	c := d.config
	definitions, err := preset.Definitions(amqp.NewDurableQueueConfig(c.BrokerURL), c.Settings, []string{c.LedgerQueue, c.DeadlineQueue})
	if err != nil {
		return err
	}
	type named struct{ Name string }
	var declared struct{ Queues, Exchanges []named }
	if err := json.Unmarshal(definitions, &declared); err != nil {
		return err
	}
	held, err := d.parked.HeldKeys(context.Background(), c.LedgerQueue)
	if err != nil {
		return err
	}
	for _, key := range held {
		declared.Queues = append(declared.Queues, named{c.LedgerQueue + ".held." + key.Digest})
	}

	connection, err := amqp091.Dial(c.BrokerURL)
	if err != nil {
		return err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	if err != nil {
		return err
	}
	for _, queue := range declared.Queues {
		if _, err := channel.QueueDelete(queue.Name, false, false, false); err != nil {
			return err
		}
	}
	for _, exchange := range declared.Exchanges {
		if err := channel.ExchangeDelete(exchange.Name, false, false); err != nil {
			return err
		}
	}
	return nil
}
