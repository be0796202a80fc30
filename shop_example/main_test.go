package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

func TestTheShopBalancesItsBooksAndServesItsPages(t *testing.T) {
	url := testbroker.Shared(t).URL
	ctx, closeShop := context.WithCancel(t.Context())
	defer closeShop()
	story, out := io.Pipe()
	stopped := make(chan error, 1)
	go func() {
		defer out.Close()
		stopped <- run(ctx, url, "127.0.0.1:0", out)
	}()

	var told string
	links := map[string]string{}
	for lines := bufio.NewScanner(story); len(links) < 2 && lines.Scan(); {
		told += lines.Text() + "\n"
		if words := strings.Fields(lines.Text()); len(words) == 2 && strings.HasPrefix(words[1], "http://") {
			links[words[0]] = words[1]
		}
	}
	go func() { _, _ = io.Copy(io.Discard, story) }()
	defer func() {
		closeShop()
		assert.NoError(t, testbroker.Receive(t, stopped))
	}()

	require.Regexp(t, `(?s)ada-2: attempt 1 failed.*ada-2: paid already.*ada-3: paid.*paused: the bank is down.*resumed.*dee-1: parked.*dee-1: done.*`+
		`ok +13 charges.*ok +\$\S+ in the books.*ok +13 receipts.*ok +only the broken order`, told)
	assert.Contains(t, get(t, links["metrics"], http.StatusOK), `spillway_publishes_total{result="confirmed"} 29`)
	assert.Contains(t, get(t, links["console"], http.StatusOK), ".error.queue")
	get(t, strings.Replace(links["console"], "/console/", "/console/x", 1), http.StatusForbidden)
}

func TestTheBooksAreWrongAfterADoubleCharge(t *testing.T) {
	client := testbroker.Shared(t)
	var told strings.Builder
	s := newShop(client.URL, client.Name("shop"), newNarrator(&told))
	client.DeclareQueue(client.Name("shop.error.queue"), nil)
	require.NoError(t, s.openBooks(t.Context(), t.TempDir()))
	defer s.db.Close()
	s.placed["ada"], s.bank.payments["ada-1"] = []order{{"ada-1", "ada", 500}}, 500
	_, err := s.db.ExecContext(t.Context(), "INSERT INTO charges VALUES ('ada-1', 'ada', 500), ('ada-1', 'ada', 500); INSERT INTO receipts VALUES ('ada-1')")
	require.NoError(t, err)

	require.ErrorContains(t, s.checkBooks(t.Context()), "$10.00 in the books, and $5.00 at the bank")
	assert.Equal(t, 4, strings.Count(told.String(), "WRONG"))
}

// compose.yaml builds the shop from a read-only checkout, where nothing can bring go.mod up to date.
func TestTheModuleIsCompleteWithoutTheWorkspace(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-deps")
	list.Env = append(os.Environ(), "GOWORK=off", "GOFLAGS=-mod=readonly")
	out, err := list.CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func get(t *testing.T, url string, status int) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, status, response.StatusCode)
	return string(body)
}
