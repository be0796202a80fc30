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
	"github.com/spillway/spillway/shop_example/shop"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

func TestTheShopBalancesItsBooksAndServesItsPages(t *testing.T) {
	t.Parallel()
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

	require.Regexp(t, `(?s)bob-13 cancelled.*v1 outage.*dee is held by dee-27/paid.*v2 running, v2 running, v2 running.*with 8 events behind.*`+
		`v2 paused, v2 paused, v2 paused.*ok +174 entries.*ok +\$\S+ paid.*ok +0 orders unpaid.*ok +0 deadlines.*ok +0 events parked.*eve is held`, told)
	assert.Contains(t, get(t, links["metrics"], http.StatusOK), "spillway_outbox_")
	assert.Contains(t, get(t, links["console"], http.StatusOK), ".error.queue")
	get(t, strings.Replace(links["console"], "/console/", "/console/x", 1), http.StatusForbidden)

	service := &replica{url: strings.TrimSuffix(links["metrics"], "/metrics")}
	for _, refused := range []struct {
		why, path string
		body      any
		status    int
	}{
		{"an order with no price", "/orders", shop.Order{ID: "zoe-1", Customer: "zoe", SecondsToPay: hour}, http.StatusBadRequest},
		{"an order with a used ID", "/orders", shop.Order{ID: "ada-1", Customer: "ada", Cents: 1, SecondsToPay: hour}, http.StatusConflict},
		{"a second payment", "/orders/ada-1/payment", shop.Payment{Token: goodToken}, http.StatusConflict},
		{"a payment after the deadline", "/orders/bob-13/payment", shop.Payment{Token: goodToken}, http.StatusConflict},
	} {
		status, err := service.request(ctx, http.MethodPost, refused.path, refused.body)
		require.NoError(t, err)
		assert.Equal(t, refused.status, status, refused.why)
	}
}

func TestEachCheckOfTheBooksCanFail(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	var told strings.Builder
	d, err := newDay(t.Context(), client.URL, client.Name("shop"), t.TempDir(), &told)
	require.NoError(t, err)
	defer func() { assert.NoError(t, d.close()) }()
	require.NoError(t, d.open(t.Context()))
	require.NoError(t, d.checkBooks(t.Context()))

	require.NoError(t, d.buy(t.Context(), "ada", mistypedToken))
	_, err = d.place(t.Context(), "bob", hour)
	require.NoError(t, err)
	client.AwaitDepth(d.config.Settings.Topology.Error.Queue, 1)
	_, err = d.config.DB.ExecContext(t.Context(), "INSERT INTO ledger SELECT * FROM ledger WHERE order_id = 'cy-3' AND kind = 'paid'")
	require.NoError(t, err)

	require.ErrorContains(t, d.checkBooks(t.Context()), "$85.25 paid in the ledger, and $79.50 at the bank")
	assert.Equal(t, 5, strings.Count(told.String(), "WRONG"))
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
