package main

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

// startConsole returns the link that the command prints, and a function that interrupts it and returns its log.
func (o *operator) startConsole(args ...string) (link string, stop func() string) {
	command := o.process(append([]string{"console", "--listen", "127.0.0.1:0"}, args...)...)
	var log strings.Builder
	command.Stderr = &log
	stdout, err := command.StdoutPipe()
	require.NoError(o.t, err)
	require.NoError(o.t, command.Start())
	link, err = bufio.NewReader(stdout).ReadString('\n')
	require.NoError(o.t, err)
	return strings.TrimSpace(link), func() string {
		require.NoError(o.t, command.Process.Signal(os.Interrupt))
		require.NoError(o.t, command.Wait())
		return log.String()
	}
}

// browse posts the form, if there is one, and returns the answer after any redirects.
func browse(t *testing.T, link string, form url.Values) (status int, location, page string) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	get := client.Get
	if form != nil {
		get = func(link string) (*http.Response, error) { return client.PostForm(link, form) }
	}
	response, err := get(link)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, response.Request.URL.String(), string(body)
}

func awaitPage(t *testing.T, link, text string) {
	testbroker.Eventually(t, "the page shows "+text, func() bool {
		_, _, page := browse(t, link, nil)
		return strings.Contains(page, text)
	})
}

var replayAll = url.Values{"action": {"replay"}, "matching": {"2"}}

func TestConsoleServesOnlyItsSecretLinkAndLogsActions(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(2)
	link, stop := o.startConsole()
	require.Regexp(t, `^http://127\.0\.0\.1:\d+/[A-Z2-7]{26}/$`, link)
	root := link[:len(link)-27]
	for _, wrong := range []string{root, root + "messages", root + strings.Repeat("A", 26) + "/", link[:len(link)-2] + "/"} {
		status, _, _ := browse(t, wrong, nil)
		assert.Equal(t, http.StatusForbidden, status, wrong)
	}

	awaitPage(t, link, "2 messages in 1 group")
	_, question, _ := browse(t, link+"propose", replayAll)
	browse(t, question, url.Values{"decision": {"confirm"}})
	awaitPage(t, question, "Replayed 2 messages")
	o.Take(o.work, 2)
	assert.Contains(t, stop(), "replay of 2 messages in "+o.errors+": 2 done")
}

func TestConsoleWithReadOnlyRefusesToChangeAnything(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(2)
	link, stop := o.startConsole("--read-only")
	defer stop()
	awaitPage(t, link, "2 messages in 1 group")
	for _, action := range []string{"replay", "drop"} {
		status, _, _ := browse(t, link+"propose", url.Values{"action": {action}, "matching": {"2"}})
		assert.Equal(t, http.StatusForbidden, status)
	}
	status, _, _ := browse(t, link+"edit", nil)
	assert.Equal(t, http.StatusForbidden, status)
}

func TestConsoleSaysWhyItCannotListen(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()

	inUse := o.run("console", "--listen", taken.Addr().String())
	assert.Equal(t, exitFailed, inUse.code)
	assert.Contains(t, inUse.stderr, "Choose another address with --listen")
	assert.Equal(t, exitUsage, o.run("console", "--listen", "8425").code)
	assert.Contains(t, o.run("console", "--help").stdout, "127.0.0.1:8425")
}
