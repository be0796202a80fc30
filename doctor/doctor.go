// Package doctor finds what in a RabbitMQ virtual host can lose or strand Spillway's messages, and mends what it can.
// It is the library under "spillway doctor".
//
//	report, err := doctor.Check(ctx, doctor.Config{URL: uri, Settings: &settings})
//	if err != nil {
//		return err // nothing was checked
//	}
//	return report.Err() // nil unless messages are at risk, or something could not be checked
//
// An AMQP client cannot see policies, bindings or a queue's type, so the broker needs its management plugin.
package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/preset"
)

const defaultTimeout = 30 * time.Second

// Errors of [Check] and [Fix], for errors.Is.
var (
	// ErrNoManagement means that no management API answered: the plugin is off, or the address is wrong.
	ErrNoManagement = errors.New("cannot reach RabbitMQ's management API")
	// ErrAccessRefused means that the login is wrong, or that the user lacks a tag or a permission.
	ErrAccessRefused = errors.New("the management API refused access")
)

// Config says which virtual host to check, and which of its queues are Spillway's. Only URL is required.
type Config struct {
	// URL is the broker's amqp[s] URL, which gives the login and the virtual host.
	// To check, the user needs the management tag. To add a policy it needs policymaker.
	URL string

	// ManagementURL is the address of the management plugin, such as https://rabbit.example.com. A login in it
	// replaces that of URL. The default is URL's host, on port 15672, or with https on 15671 for amqps.
	ManagementURL string

	// Credentials, if set, replaces the login of URL, as preset.WithCredentials does. A login in ManagementURL still counts there.
	Credentials func(ctx context.Context) (user, password string, err error)

	// TLS is for https and amqps. The default trusts the system's authorities.
	TLS *tls.Config

	// Timeout bounds each request. Default 30s.
	Timeout time.Duration

	// Settings are the service's, for the names in their Topology and the queues that they order. Default preset.DefaultSettings.
	Settings *preset.Settings

	// WorkQueues names the queues that the service consumes, and limits the check to those and the queues that serve them.
	// By default they are recognised by their wait queues, side queues and dead-letter route.
	WorkQueues []string

	// ParkingQueues names more queues in which failed messages are kept, beside those of Settings.
	ParkingQueues []string
}

func (c Config) withDefaults() Config {
	if c.Timeout <= 0 {
		c.Timeout = defaultTimeout
	}
	if c.Settings == nil {
		settings := preset.DefaultSettings()
		c.Settings = &settings
	}
	return c
}

func (c Config) reach() broker.Config {
	return broker.Config{URI: c.URL, TLS: c.TLS, Credentials: c.Credentials, Timeout: c.Timeout}
}

// Check reads the virtual host and reports what it finds. It takes no message, and declares nothing.
// An error means that there is no report; faults of the broker's set-up are findings.
//
// Where messages seem to be stuck, or a queue gives no count, Check waits six seconds and counts again.
func Check(ctx context.Context, config Config) (Report, error) {
	config = config.withDefaults()
	if err := validate(config.Settings.Topology); err != nil {
		return Report{}, err
	}
	api, err := newManagement(ctx, config)
	if err != nil {
		return Report{}, err
	}
	defer api.close()
	host, err := readVirtualHost(ctx, api)
	if err != nil {
		return Report{}, err
	}

	c := newCheck(host, config)
	c.checkCoverage()
	c.checkRetention()
	c.checkRoutes()
	c.checkDeadLettering()
	c.checkBrokersDelay()
	c.checkQueueLimit()
	c.checkFleet()
	if err := c.checkFlow(ctx, api); err != nil {
		return Report{}, err
	}
	c.excusePauses(ctx, api)
	c.planPolicies()
	return Report{VirtualHost: api.virtualHost, Queues: len(c.queuesInScope()), Findings: c.sortedFindings(), WaitQueues: c.waitQueues()}, nil
}

func validate(t preset.Topology) error {
	for _, d := range []preset.Destination{t.Error, t.DeadLetter} {
		if d.Exchange == "" || d.RoutingKey == "" || d.Queue == "" {
			return errors.New("the settings do not name both parking queues: start from preset.DefaultSettings")
		}
	}
	return nil
}

// Fix makes the changes, which come from [Report.Changes], in order, and stops at the first that fails.
// It only adds: no policy is replaced, and nothing is deleted. Check again to see what is left.
func Fix(ctx context.Context, config Config, changes []Change) error {
	api, err := newManagement(ctx, config.withDefaults())
	if err != nil {
		return err
	}
	defer api.close()
	for _, change := range changes {
		if err := change.apply(ctx, api); err != nil {
			return fmt.Errorf("cannot %s: %w", change, err)
		}
	}
	return nil
}
