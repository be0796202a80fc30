package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spillway/spillway/internal/flow"
)

// The lease lets one relay work at a time. A relay holds it only while there is work, so any replica can send its own messages at once.
const (
	// leaseTerm is how long the others wait for a relay that has died.
	leaseTerm    = 15 * time.Second
	leaseRenewal = leaseTerm / 5
)

var errLeaseLost = errors.New("the relay could not renew its lease in time")

// takeLease takes a lease that is free, or renews the owner's. The lease lasts until expiry at least.
func (t *table) takeLease(ctx context.Context, owner string) (taken bool, expiry time.Time, err error) {
	err = t.run(ctx, func(s step) error {
		expiry = time.Now().Add(leaseTerm) // On SQLite, the step may have waited long for the writer.
		take := func() error {
			affected, err := s.exec(t.sql(`UPDATE {schema}{table_relay} SET owner = ?, expires_at = {later}
				WHERE id = 1 AND (owner = ? OR expires_at <= {now})`), owner, leaseTerm.Milliseconds(), owner)
			taken = affected > 0
			return err
		}
		if err := take(); taken || err != nil {
			return err
		}
		if _, err := s.exec(t.sql(`INSERT INTO {schema}{table_relay} (id, owner, expires_at) VALUES (1, '', {now}) {unless_there}`)); err != nil {
			return err
		}
		return take()
	})
	return taken, expiry, err
}

func (t *table) freeLease(ctx context.Context, owner string) error {
	return t.run(ctx, func(s step) error {
		_, err := s.exec(t.sql(`UPDATE {schema}{table_relay} SET owner = '', expires_at = {now} WHERE id = 1 AND owner = ?`), owner)
		return err
	})
}

// withLease calls work, unless another relay has the lease. The context of work ends before the lease can pass to another.
func (t *table) withLease(ctx context.Context, owner string, work func(context.Context) error) error {
	taken, until, err := t.takeLease(ctx, owner)
	if err != nil {
		return fmt.Errorf("cannot take the lease: %w", err)
	}
	if !taken {
		return nil
	}
	leased, end := context.WithCancelCause(ctx)
	defer end(nil)
	expiry := time.AfterFunc(time.Until(until), func() { end(errLeaseLost) })
	defer expiry.Stop()

	renewed := make(chan struct{})
	go func() {
		defer close(renewed)
		for flow.Sleep(leaseRenewal, leased.Done()) {
			if taken, until, err := t.takeLease(leased, owner); err == nil && taken {
				expiry.Reset(time.Until(until))
			}
		}
	}()

	if err = work(leased); errors.Is(context.Cause(leased), errLeaseLost) {
		err = errLeaseLost
	}
	end(nil)
	<-renewed
	if freeErr := t.freeLease(ctx, owner); err == nil && freeErr != nil {
		return fmt.Errorf("cannot free the lease: %w", freeErr)
	}
	return err
}
