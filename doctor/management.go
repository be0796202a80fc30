package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

var (
	errNotFound = errors.New("not found")
	// The parser's own errors quote the URL, password and all.
	errBadManagementURL = errors.New("the management URL is not of the form http[s]://[user:password@]host:port " +
		"(characters such as / ? # % in a password must be percent-encoded)")
)

// management is a client of RabbitMQ's HTTP API, for one virtual host.
//
// The usual library, rabbit-hole, takes no context, drops the reason for a refused login,
// and reads a count that the broker left out as 0. The doctor depends on all three.
type management struct {
	// address has no login, and is safe to print.
	address        string
	user, password string
	virtualHost    string
	client         *http.Client
}

func newManagement(ctx context.Context, config Config) (*management, error) {
	if _, err := (broker.Config{URI: config.URL}).Address(); err != nil {
		return nil, err
	}
	uri, _ := amqp.ParseURI(config.URL) // Address has accepted it.
	address, err := url.Parse(cmp.Or(strings.TrimSpace(config.ManagementURL), defaultManagementURL(uri)))
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" ||
		strings.Contains(address.Path+address.RawQuery+address.Fragment, "@") {
		return nil, errBadManagementURL
	}
	if address.User != nil {
		uri.Username = address.User.Username()
		uri.Password, _ = address.User.Password()
	} else if config.Credentials != nil {
		if uri.Username, uri.Password, err = config.reach().AskCredentials(ctx); err != nil {
			return nil, err
		}
	}

	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config.TLS.Clone()}
	if config.TLS == nil {
		if (uri.CertFile == "") != (uri.KeyFile == "") {
			return nil, errors.New("the URL must name both certfile and keyfile, or neither")
		}
		if transport.TLSClientConfig, err = broker.Certificates(uri); err != nil {
			return nil, err
		}
	}
	prefix := strings.TrimSuffix(strings.TrimRight(address.EscapedPath(), "/"), "/api")
	return &management{
		address:     address.Scheme + "://" + address.Host + prefix,
		user:        uri.Username,
		password:    uri.Password,
		virtualHost: uri.Vhost,
		client: &http.Client{
			Transport: transport,
			Timeout:   config.Timeout,
			// A redirect turns a PUT into a GET, whose success would pass for the change's.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

func defaultManagementURL(uri amqp.URI) string {
	if uri.Scheme == "amqps" {
		return "https://" + net.JoinHostPort(uri.Host, "15671")
	}
	return "http://" + net.JoinHostPort(uri.Host, "15672")
}

func (m *management) close() { m.client.CloseIdleConnections() }

// path returns that of a collection in the virtual host, or of something within it.
func (m *management) path(collection string, within ...string) string {
	path := collection + "/" + url.PathEscape(m.virtualHost)
	for _, name := range within {
		path += "/" + url.PathEscape(name)
	}
	return path
}

func (m *management) get(ctx context.Context, path string, into any) error {
	answer, err := m.request(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(answer))
	// A policy's values are shown, and copied into other policies, as they were written.
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("%w at %s: the answer is not RabbitMQ's: %w", ErrNoManagement, m.address, err)
	}
	return nil
}

func (m *management) send(ctx context.Context, method, path string, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		_, err = m.request(ctx, method, path, body)
	}
	return err
}

func (m *management) request(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, m.address+"/api/"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(m.user, m.password)
	request.Header.Set("Content-Type", "application/json")

	var answer []byte
	response, err := m.client.Do(request)
	if err == nil {
		defer response.Body.Close()
		answer, err = io.ReadAll(response.Body)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrNoManagement, err)
	case response.StatusCode >= http.StatusMultipleChoices:
		return nil, m.refusal(response.StatusCode, answer)
	}
	return answer, nil
}

func (m *management) refusal(status int, answer []byte) error {
	var refusal struct{ Reason string }
	_ = json.Unmarshal(answer, &refusal) // A proxy's answer has no reason.
	reason := printable(cmp.Or(refusal.Reason, http.StatusText(status)))

	switch status {
	case http.StatusNotFound:
		return errNotFound
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("%w to user %q: %s", ErrAccessRefused, m.user, m.explain(reason))
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return fmt.Errorf("%w at %s: %s", ErrNoManagement, m.address, reason)
	}
	return fmt.Errorf("the management API at %s answered %d: %s", m.address, status, reason)
}

// explain says what to do about RabbitMQ's reasons, which all come with status 401.
func (m *management) explain(reason string) string {
	switch reason {
	case "Login failed", "Not_Authorized":
		return "the name or the password is wrong"
	case "Not management user":
		return "the user needs the management tag (rabbitmqctl set_user_tags)"
	case "User not authorised to access virtual host":
		return fmt.Sprintf("the user has no permissions in virtual host %q", m.virtualHost)
	case "User not authorised to access object":
		return "the user needs the policymaker tag (rabbitmqctl set_user_tags)"
	case "Access refused.":
		return "the user needs the configure and read permissions on the exchange, and write on the queue (rabbitmqctl set_permissions)"
	}
	return reason
}
