package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/internal/testbroker"
)

// checkedHost is a sound virtual host for the doctor command.
type checkedHost struct {
	*testbroker.VirtualHost
	t *testing.T
	// typed, if set, is what a person at a terminal answers.
	typed string
}

func newCheckedHost(t *testing.T) *checkedHost {
	h := &checkedHost{VirtualHost: testbroker.NewVirtualHost(t), t: t}
	h.DeclareQueue("orders", amqp.Table{"x-dead-letter-exchange": "dlx_exchange", "x-dead-letter-routing-key": "dlx.route"})
	h.DeclareQueue("error.queue", nil)
	h.Bind("error.direct", "direct", "error", "error.queue")
	h.DeclareQueue("dlx_queue", nil)
	h.Bind("dlx_exchange", "direct", "dlx.route", "dlx_queue")
	return h
}

func (h *checkedHost) doctor(args ...string) result {
	var stdout, stderr bytes.Buffer
	c := &terminal{stdin: strings.NewReader(h.typed), stdout: &stdout, stderr: &stderr, canAsk: h.typed != ""}
	code := run(h.t.Context(), c, append([]string{"doctor", "--url", h.URL, "--management-url", h.ManagementURL}, args...))
	return result{code, stdout.String(), strings.ReplaceAll(stderr.String(), h.VirtualHost.VirtualHost, "shop")}
}

func TestDoctorIsQuietOnASoundBroker(t *testing.T) {
	t.Parallel()
	h := newCheckedHost(t)

	assert.Equal(t, result{}, h.doctor())
	assert.JSONEq(t, fmt.Sprintf(`{"virtual_host": %q, "queues": 3, "findings": []}`, h.VirtualHost.VirtualHost), h.doctor("--json").stdout)
}

func TestDoctorSaysEachFaultOnceAndFailsOnlyOnADanger(t *testing.T) {
	t.Parallel()
	h := newCheckedHost(t)
	h.SetPolicy("tidy", ".*", 0, map[string]any{"expires": 1_800_000})

	assert.Equal(t, result{exitFailed, `DANGER   dlx_queue, error.queue
  cause  Policy "tidy" sets expires to 1800000.
  cost   After 30 minutes with no consumer, the broker deletes the queue and its messages.
  mend   Outrank it with a policy that lacks this value, or narrow the pattern of "tidy".

WARNING  orders
  cause  Policy "tidy" sets expires to 1800000.
  cost   If the service is stopped or paused for 30 minutes, the broker deletes the queue and its messages.
  mend   Unless that is intended, narrow the pattern of "tidy".

`, `spillway: checked 3 queues of virtual host "shop": 2 dangers, 1 warning
With --fix, it offers to make 1 change.
`}, h.doctor())

	asJSON := h.doctor("--json")
	var report doctor.Report
	require.NoError(t, json.Unmarshal([]byte(asJSON.stdout), &report))
	assert.Equal(t, exitFailed, asJSON.code)
	assert.Equal(t, doctor.QueueExpires, report.Findings[0].Kind)
	assert.Len(t, report.Changes(), 1)

	h.SetPolicy("tidy", "^orders$", 0, map[string]any{"expires": 1_800_000})
	assert.Equal(t, exitDone, h.doctor().code)
}

func TestDoctorFixesOnlyAfterAYes(t *testing.T) {
	t.Parallel()
	h := newCheckedHost(t)
	h.SetPolicy("short", "^error", 0, map[string]any{"max-length": 1})

	assert.Equal(t, exitUsage, h.doctor("--fix").code)
	assert.Equal(t, exitUsage, h.doctor("--yes").code)
	h.typed = "n\n"
	declined := h.doctor("--fix")
	assert.Contains(t, declined.stderr, `add policy "spillway-shield-short" of priority 1`)
	assert.Contains(t, declined.stderr, "Make 1 change? [y/N] spillway: not confirmed")
	assert.Equal(t, exitFailed, h.doctor().code)

	h.typed = "y\n"
	assert.Equal(t, exitDone, h.doctor("--fix").code)
	h.Publish("error.direct", "error", make([]amqp.Publishing, 5)...)
	assert.Equal(t, 5, h.Depth("error.queue"))
}

func TestDoctorReportsWhatAFixLeaves(t *testing.T) {
	t.Parallel()
	h := newCheckedHost(t)
	h.SetPolicy("short", "^error", 0, map[string]any{"max-length": 1})
	h.Publish("", "orders", amqp.Publishing{})

	got := h.doctor("--fix", "--yes", "--json")

	var report doctor.Report
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &report))
	require.Len(t, report.Findings, 1)
	assert.Equal(t, []any{exitFailed, doctor.NoConsumer}, []any{got.code, report.Findings[0].Kind})
}

func TestDoctorFindsRenamedQueuesByTheSettingsFile(t *testing.T) {
	t.Parallel()
	h := newCheckedHost(t)
	h.DeleteQueue("error.queue")
	h.DeclareQueue("failed", nil)
	h.Bind("error.direct", "direct", "error", "failed")
	file := filepath.Join(t.TempDir(), "application.yml")
	assert.Contains(t, h.doctor().stdout, "This parking queue does not exist.")
	assert.Contains(t, h.doctor("--settings", file).stderr, "no such file")

	require.NoError(t, os.WriteFile(file, []byte("\ufeffspillway:\r\n  topology.error.queue: failed\r\n"), 0o600))
	assert.Equal(t, result{}, h.doctor("--settings", file, "--work-queue", "orders"))

	require.NoError(t, os.WriteFile(file, []byte("spillway:\n  topology.eror.queue: failed\n"), 0o600))
	assert.Regexp(t, `application.yml: .*line 2`, h.doctor("--settings", file).stderr)
}

func TestDoctorPrintsNamesAsText(t *testing.T) {
	t.Parallel()
	h := newCheckedHost(t)
	h.DeclareQueue("red\x1b[31m.suspects", quorum)

	got := h.doctor()

	assert.Contains(t, got.stdout, "[31m.suspects")
	assert.NotContains(t, got.stdout+got.stderr, "\x1b")
}

func TestDoctorGivesNoReportWithoutAccess(t *testing.T) {
	t.Parallel()
	h := newCheckedHost(t)
	closed := httptest.NewServer(http.NotFoundHandler())
	closed.Close()

	for advice, args := range map[string][]string{
		"rabbitmq-plugins enable rabbitmq_management": {"--management-url", closed.URL},
		"the name or the password is wrong":           {"--url", strings.Replace(h.URL, ":guest@", ":s3cret@", 1)},
	} {
		got := h.doctor(append(args, "--json")...)
		assert.Equal(t, []any{exitFailed, ""}, []any{got.code, got.stdout})
		assert.Contains(t, got.stderr, advice)
		assert.NotContains(t, got.stderr, "s3cret")
	}
}

func TestDoctorChecksEveryQueueThatIsNamed(t *testing.T) {
	t.Parallel()
	h := newCheckedHost(t)
	h.DeclareQueue("poison", amqp.Table{"x-message-ttl": int64(60_000)})
	h.DeclareQueue("kept", nil)

	got := h.doctor("--queue", "poison", "-q", "kept")

	assert.Equal(t, exitFailed, got.code)
	assert.Contains(t, got.stdout, "DANGER   poison")
	assert.Contains(t, got.stderr, "checked 5 queues")
}
