package main

import (
	"cmp"
	"crypto/tls"
	"encoding/pem"
	"io"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker"
)

func TestAMistakeInTheCommandLineIsNamedAndChangesNothing(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(1)

	for line, want := range map[string]string{
		"stat":                                 "Did you mean this?\n\tstats",
		"show":                                 "say which messages",
		"drop --yes":                           "say which messages",
		"replay --yes --all=false":             "say which messages",
		"drop --yes --all ":                    "an ID is empty",
		"drop --yes --all --match=":            "it is empty",
		"replay --yes --all --to=":             "it is empty",
		"drop --yes --all --limit 0":           "above 0",
		"drop --yes --all --limit 0.5":         "whole number",
		"replay --yes --all --rate NaN":        "above 0",
		"drop --yes --header tenant=":          "NAME=VALUE",
		"drop --yes --header a=1 --header a=2": "only once",
		"drop --yes --kind panicked":           "one of exhausted",
		"replay --yes --all --max-hold -1s":    "must not be negative",
		"drop --yes --older-than 30":           "such as 90s",
		"drop --yes --older-than -1h":          "such as 90s",
		"import --yes --routing-key k f":       "needs --exchange",
	} {
		got := o.run(strings.Split(line, " ")...)
		assert.Equal(t, exitUsage, got.code, line)
		assert.Contains(t, got.stderr, want, line)
	}
	assert.Equal(t, 1, o.Depth(o.errors))
}

func TestAMissingQueueIsNamedWithWhereItWasSought(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.DeleteQueue(o.errors)

	got := o.run("stats")

	assert.Equal(t, exitFailed, got.code)
	assert.Regexp(t, `no such queue: "errors"\nCheck --queue.*virtual host`, got.stderr)
}

func TestThePasswordIsNeverPrinted(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	secret, err := url.Parse(o.URL)
	require.NoError(t, err)
	secret.User = url.UserPassword(o.Name("nobody"), "s3cret")

	for _, line := range []string{"stats --url URL", "stats --url URL%zz", "URL stats", "stats -url=URL", "show URL", "import -y URL", "list --limit URL"} {
		got := o.run(strings.Fields(strings.Replace(line, "URL", secret.String(), 1))...)
		assert.NotEqual(t, exitDone, got.code, line)
		assert.NotContains(t, got.stdout+got.stderr, "s3cret", line)
	}

	o.URL = secret.String()
	help, err := o.process("replay", "--help").CombinedOutput()
	require.NoError(t, err)
	assert.NotContains(t, string(help), "s3cret")
}

func TestTheLoginOfAMisplacedURLIsNotQuotedBack(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(1)

	for _, misplaced := range []string{"amqps://ada:s3cret@broker.invalid/", "https://ada:s3cret@broker.invalid", `HTTP://ada:"\/@s3cret@broker.invalid`} {
		for _, line := range []string{
			"URL stats", "doctor -management-url=URL", "doctor --timeout URL", "doctor --settings URL", "show URL",
			"replay --all --dry-run --to URL", "export --output URL/parked.jsonl", "help URL", "doctor --work-queue URL", "doctor --queue URL",
		} {
			got := o.run(strings.Fields(strings.Replace(line, "URL", misplaced, 1))...)
			assert.NotContains(t, got.stdout+got.stderr, "s3cret", line)
			assert.Contains(t, got.stdout+got.stderr, "…@broker.invalid", line)
		}
	}
}

func TestAConditionThatIsGivenTwiceGetsAWarning(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(2)

	for flag, value := range map[string]string{
		"--match": "a", "--body": "a", "--origin": "a", "--handler": "a", "--kind": "panic", "--older-than": "1h", "--newer-than": "1h", "--limit": "1",
	} {
		assert.Contains(t, o.run("drop", "--dry-run", flag, value, flag, value).stderr, "Warning: "+flag+" is given more than once, and only the last counts.")
		assert.NotContains(t, o.run("drop", "--dry-run", flag, value).stderr, "Warning")
	}
	assert.NotContains(t, o.run("list", "--header", "a=1", "--header", "b=2").stderr, "Warning")
}

func TestCompletionOffersFlagsAndCommands(t *testing.T) {
	t.Parallel()
	complete := func(words ...string) string {
		var stdout strings.Builder
		run(t.Context(), &terminal{stdout: &stdout, stderr: io.Discard}, append([]string{"__complete"}, words...))
		return stdout.String()
	}

	assert.Contains(t, complete("re"), "replay")
	assert.Contains(t, complete("replay", "--ol"), "--older-than")
}

func TestAnAMQPSURLCanNameItsCertificateAuthority(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	plain, err := broker.Config{URI: o.URL}.Address()
	require.NoError(t, err)
	// Only its certificate for 127.0.0.1 is wanted.
	issuer := httptest.NewTLSServer(nil)
	issuer.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}), 0o600))
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: issuer.TLS.Certificates})
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		client, notAccepted := listener.Accept()
		server, notDialled := net.Dial("tcp", plain.HostPort)
		if assert.NoError(t, cmp.Or(notAccepted, notDialled)) {
			defer server.Close()
			go func() { _, _ = io.Copy(client, server) }()
			_, _ = io.Copy(server, client)
		}
	}()
	secure, err := url.Parse(o.URL)
	require.NoError(t, err)
	secure.Scheme, secure.Host, secure.RawQuery = "amqps", listener.Addr().String(), url.Values{"cacertfile": {authority}}.Encode()

	assert.Equal(t, result{stdout: "errors holds 0 messages.\n"}, o.run("stats", "--url", secure.String()))
}
