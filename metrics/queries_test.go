package metrics_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/metrics"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// query is an expression in PromQL, with the legend or summary that shows its labels.
type query struct{ expr, template string }

func alertQueries(t *testing.T) (queries []query) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary string }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(read(t, "alerts.yml"), &file))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, query{rule.Expr, rule.Annotations.Summary})
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

func dashboardQueries(t *testing.T) (queries []query) {
	var file struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	require.NoError(t, json.Unmarshal(read(t, "grafana.json"), &file))
	variables := strings.NewReplacer("$__rate_interval", "5m", "$__range", "6h", "$job", ".*", "$handler", ".*")
	for _, panel := range file.Panels {
		require.NotEmpty(t, panel.Targets)
		for _, target := range panel.Targets {
			queries = append(queries, query{variables.Replace(target.Expr), target.LegendFormat})
		}
	}
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, variable := range file.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, query{expr: labelValues.ReplaceAllString(variables.Replace(variable.Query), "count by ($2) ($1)")})
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

func read(t *testing.T, name string) []byte {
	content, err := os.ReadFile(name)
	require.NoError(t, err)
	return content
}

// labelValues holds the values of each label of one metric.
type labelValues map[string][]string

// exported returns the metrics that Prometheus would have, once the observers have seen every kind of event.
func exported(t *testing.T) map[string]labelValues {
	registry := prometheus.NewRegistry()
	observe, err := metrics.NewObserver(registry)
	require.NoError(t, err)
	_, err = metrics.NewPublishObserver(registry)
	require.NoError(t, err)
	require.NoError(t, metrics.RegisterOutbox(registry, &fixedOutbox{}))
	for _, outcome := range []recoverer.Outcome{
		recoverer.Handled, recoverer.Retried, recoverer.Delayed, recoverer.Republished, recoverer.Rejected, recoverer.Requeued, recoverer.Paused,
	} {
		observe(middleware.Event{Handler: "charge", Outcome: outcome, RecoverErr: errors.New("refused")})
	}

	metrics.WatchOneQueue(registry)

	families, err := registry.Gather()
	require.NoError(t, err)
	all := map[string]labelValues{}
	for _, family := range families {
		labels := labelValues{"job": {"shop"}, "instance": {"a"}} // Prometheus adds these
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = append(labels[label.GetName()], label.GetValue())
			}
		}
		histogram := family.GetMetric()[0].GetHistogram()
		if histogram == nil {
			all[family.GetName()] = labels
			continue
		}
		buckets := maps.Clone(labels)
		for _, bucket := range histogram.GetBucket() {
			buckets["le"] = append(buckets["le"], fmt.Sprint(bucket.GetUpperBound()))
		}
		all[family.GetName()+"_bucket"], all[family.GetName()+"_count"] = buckets, labels
	}
	return all
}

// These read as much of PromQL as the two files use.
var (
	selector   = regexp.MustCompile(`\b([a-z]\w*)(?:\{([^}]*)\})?(\s*\(|\s+by\b)?`)
	matcher    = regexp.MustCompile(`(\w+)\s*[=!]~?=?\s*"([^"]*)"`)
	grouping   = regexp.MustCompile(`\b(?:by|on) \(([^)]*)\)`)
	shownLabel = regexp.MustCompile(`\{\{\s*(?:\$labels\.)?(\w+)\s*\}\}`)
	operators  = []string{"and", "or", "unless", "offset"}
)

// unknownNames returns the metrics, labels and label values in q that do not exist.
func unknownNames(q query, known map[string]labelValues) (unknown []string) {
	var groupedBy, shown []string
	for _, match := range grouping.FindAllStringSubmatch(q.expr, -1) {
		groupedBy = append(groupedBy, strings.Split(match[1], ", ")...)
	}
	for _, match := range shownLabel.FindAllStringSubmatch(q.template, -1) {
		shown = append(shown, match[1])
	}
	for _, match := range selector.FindAllStringSubmatch(grouping.ReplaceAllString(q.expr, ""), -1) {
		metric, matchers, isCall := match[1], match[2], match[3] != ""
		if isCall || slices.Contains(operators, metric) {
			continue
		}
		labels, ok := known[metric]
		if !ok {
			unknown = append(unknown, metric)
			continue
		}
		for _, label := range slices.Concat(groupedBy, shown) {
			if labels[label] == nil {
				unknown = append(unknown, label)
			}
		}
		for _, m := range matcher.FindAllStringSubmatch(matchers, -1) {
			for value := range strings.SplitSeq(m[2], "|") {
				// Prometheus 3 stores a bucket's bound of 1 as "1.0".
				value = strings.TrimSuffix(value, ".0")
				if labels[m[1]] == nil || value != ".*" && !slices.Contains(labels[m[1]], value) {
					unknown = append(unknown, m[1]+"="+value)
				}
			}
		}
	}
	return unknown
}

func TestTheAlertsAndTheDashboardUseOnlyExportedNames(t *testing.T) {
	known := exported(t)
	known["rabbitmq_queue_messages"] = labelValues{"queue": {"error.queue", "dlx_queue"}}
	// A service with several outboxes adds this label.
	for _, name := range []string{"spillway_outbox_oldest_age_seconds", "spillway_outbox_readable"} {
		known[name]["outbox"] = []string{"loans"}
	}
	for _, q := range slices.Concat(alertQueries(t), dashboardQueries(t)) {
		assert.Empty(t, unknownNames(q, known), q.expr)
	}

	misspelt := query{`sum by (handler) (rate(spillway_outcomes_total{outcome=~"rejected|parked"}[5m])) / retries_total`, "{{result}}"}
	assert.Equal(t, []string{"handler", "result", "outcome=parked", "retries_total"}, unknownNames(misspelt, known))
}

func TestTheDashboardAndTheManualShowEveryMetric(t *testing.T) {
	dashboard, manual := string(read(t, "grafana.json")), string(read(t, "../docs/metrics.md"))
	for name := range exported(t) {
		assert.Contains(t, dashboard, name)
		assert.Contains(t, manual, "`"+strings.TrimSuffix(strings.TrimSuffix(name, "_bucket"), "_count"))
	}
}

func promtool(t *testing.T, arguments ...string) {
	if os.Getenv("SPILLWAY_TEST_ALL") != "1" {
		t.Skip(`this needs promtool: run "make test-all"`)
	}
	output, err := exec.CommandContext(t.Context(), "promtool", arguments...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestTheAlertsFireWhenTheyShould(t *testing.T) {
	promtool(t, "test", "rules", "testdata/alerts_test.yml")
}

func TestTheDashboardsQueriesAreValidPromQL(t *testing.T) {
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, q := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query_%d, expr: %q}\n", i, q.expr)
	}
	file := filepath.Join(t.TempDir(), "rules.yml")
	require.NoError(t, os.WriteFile(file, []byte(rules), 0o600))
	promtool(t, "check", "rules", file)
}
