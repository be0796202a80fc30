package broker

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/guard"
)

// minRenewalPause spares a source of tokens that is down, or that hands out the old token until its last seconds.
const minRenewalPause = 500 * time.Millisecond

// refusalPauses spare it too where a permission is missing for good.
var refusalPauses = backoff.Exponential{Initial: time.Second, Multiplier: 2, Max: time.Hour}

var (
	errTokenExpired = errors.New("the token has expired")
	errSameLogin    = errors.New("the credentials function still returns the same one")
)

// login is what Config.Credentials has returned.
type login struct {
	user, password string
	// expiry is zero unless the password is an OAuth 2 token.
	expiry time.Time
}

func (l *login) auth() *amqp.PlainAuth {
	return &amqp.PlainAuth{Username: l.user, Password: l.password}
}

func (l *login) isToken() bool { return l != nil && !l.expiry.IsZero() }

func (l *login) hasExpired() bool { return l.isToken() && time.Now().After(l.expiry) }

// expiryOf reads the exp claim of a JSON Web Token, which is the only kind that RabbitMQ takes. Verifying it is the broker's job.
func expiryOf(password string) time.Time {
	parts := strings.Split(password, ".")
	if len(parts) != 3 {
		return time.Time{}
	}
	var claims struct{ Exp float64 }
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Exp <= 0 {
		return time.Time{}
	}
	return time.Unix(int64(claims.Exp), 0)
}

// login asks for credentials. It returns nil if the URI or the client's config holds them.
func (c Config) login(ctx context.Context) (*login, error) {
	if c.Credentials == nil {
		return nil, nil
	}
	fetched, err := within(ctx, func() (*login, error) {
		var l login
		return &l, guard.Catch(func() (err error) {
			l.user, l.password, err = c.Credentials(ctx)
			l.expiry = expiryOf(l.password)
			return err
		})
	}, nil)
	if err != nil {
		return nil, fmt.Errorf("no credentials: %w", guard.Loggable(err))
	}
	return fetched, nil
}

// AskCredentials is for a client of the broker's HTTP API. Credentials must be set.
func (c Config) AskCredentials(ctx context.Context) (user, password string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	l, err := c.login(ctx)
	if err != nil {
		return "", "", err
	}
	return l.user, l.password, nil
}

// renewals takes a connection's renewals one at a time, since the client cannot tell the broker's answers to two apart.
type renewals struct {
	mu sync.Mutex
	// refusals counts the renewals that a refusal has prompted, and refusedAt is the latest.
	refusals  int
	refusedAt time.Time
}

// keepTokenFresh renews a link's token each time that half of its remaining life has passed, until the link ends.
// With an expired token the broker keeps the connection and refuses everything on it, or from 4.3 on closes it.
func (c *Connection) keepTokenFresh(link *Link) {
	for link.login.Load().isToken() {
		select {
		case <-time.After(max(time.Until(link.login.Load().expiry)/2, minRenewalPause)):
		case <-link.ended:
			return
		case <-c.open.Done():
			return
		}
		c.renewals.mu.Lock()
		err := c.renew(c.open, link)
		c.renewals.mu.Unlock()
		link.renewalErr.Store(&err)
	}
}

// RenewIfRefused is for the error of a channel that the caller has opened on the link. Its next try then has any new credentials.
func (c *Connection) RenewIfRefused(ctx context.Context, link *Link, err error) {
	if link != nil && HasCode(err, amqp.AccessRefused) && !IsInExclusiveUse(err) {
		c.renewAfter(ctx, link, err)
	}
}

// renewAfter meets the broker's 403 with new credentials. It reports whether what was refused is worth another try.
func (c *Connection) renewAfter(ctx context.Context, link *Link, refusal error) bool {
	refused := link.login.Load()
	if refused == nil {
		return false
	}
	r := &c.renewals
	r.mu.Lock()
	defer r.mu.Unlock()
	switch since := time.Since(r.refusedAt); {
	case link.login.Load() != refused || !link.usable():
		return true
	case link.isExpiry(refusal):
		// The token may have been renewed while the refusal was on its way.
		if since >= minRenewalPause {
			r.refusedAt = time.Now()
			_ = c.renew(ctx, link) // Health tells of it.
		}
		return !link.login.Load().hasExpired()
	case since < refusalPauses.After(r.refusals):
		return false
	}
	r.refusals, r.refusedAt = r.refusals+1, time.Now()
	return c.renew(ctx, link) == nil
}

// renew gives a link new credentials. Only a token can be replaced in place; for another user the link is closed, to be dialled again.
func (c *Connection) renew(ctx context.Context, link *Link) error {
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	fresh, err := c.config.login(ctx)
	if err != nil {
		return err
	}
	switch old := link.login.Load(); {
	case old.isToken() && fresh.isToken() && fresh.password != old.password:
		if err := link.blockedError(); err != nil {
			return err
		}
		if err := link.Bounded(func() error { return link.UpdateSecret(fresh.password, "the token is renewed") }); err != nil {
			return err
		}
		link.login.Store(fresh)
	case fresh.user != old.user, fresh.isToken() != old.isToken():
		link.hangUp()
	default:
		return errSameLogin
	}
	return nil
}

// isExpiry reports whether err is a refusal of an expired token. The broker's clock may differ, and long names cut its reason short.
func (l *Link) isExpiry(err error) bool {
	return says(err, amqp.AccessRefused, "token has expired") || HasCode(err, amqp.AccessRefused) && l.login.Load().hasExpired()
}

// blameExpiry keeps the refusal of an expired token from passing for a verdict on a message or a queue. It returns any other error as it is.
func (l *Link) blameExpiry(err error) error {
	if !l.isExpiry(err) {
		return err
	}
	return Mark(cmp.Or(l.tokenError(), errTokenExpired), ErrUnreachable)
}

// tokenError returns nil unless the link's token has expired.
func (l *Link) tokenError() error {
	if !l.login.Load().hasExpired() {
		return nil
	}
	if err := l.renewalErr.Load(); err != nil && *err != nil {
		return fmt.Errorf("%w, and cannot be renewed: %w", errTokenExpired, *err)
	}
	return errTokenExpired
}
