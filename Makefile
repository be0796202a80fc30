# Each target finds or starts the RabbitMQ that it needs, and installs what else it lacks: see CONTRIBUTING.md.
WITH_BROKER := go run ./internal/testbroker/withbroker
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/spillway

# What only tests and examples need is in modules of their own, and so stays out of users' builds. go.work joins them.
PACKAGES := $(patsubst %/go.mod,%/...,$(wildcard ./go.mod ./*/go.mod))

.PHONY: example shop console test test-all test-every-broker programs build lint apidiff bench bench-console bench-db bench-fleet chaos chaos-short fuzz

example:
	@$(WITH_BROKER) go run ./router_example

shop:
	@$(WITH_BROKER) go run ./shop_example $(SHOPFLAGS)

# Not "go run", which takes Ctrl-C for a failure.
console:
	@$(WITH_BROKER) -only-private go build -o $(TOOLS)/consoledemo ./test/consoledemo
	@exec $(TOOLS)/consoledemo $(CONSOLEFLAGS)

# The race detector needs a C compiler. Without one the tests still run. RACE=-race insists on it.
RACE ?= $(shell go build -race runtime/cgo 2>/dev/null && echo -race)
REPORT_RACE = $(if $(RACE)$(filter-out file,$(origin RACE)),,@echo "The race detector is off. It needs cgo and a C compiler; on Debian: apt-get install gcc libc6-dev")
# Most tests wait on the broker, so more of them run at once than there are cores. "make lint" does the vetting.
GO_TEST = go test $(RACE) -vet=off -count=1 -p 2 -parallel 8 -timeout 20m $(TESTFLAGS)
# The longest package starts first, so that the others run beside it.
TESTED := ./test/acceptance $(PACKAGES)

test:
	$(REPORT_RACE)
	$(WITH_BROKER) -private -install git,curl $(GO_TEST) $(TESTED)
	@echo "Left out: the slow tests, and those on PostgreSQL, MariaDB, MySQL, Chromium, Firefox and promtool. make test-all runs them."

PROGRAMS := git,curl,postgresql,mariadb,mysql,chromium,firefox,promtool

programs:
	$(WITH_BROKER) -only-private -install $(PROGRAMS) true

# Adds the slow tests, and those that need the programs.
test-all:
	$(REPORT_RACE)
	SPILLWAY_TEST_ALL=1 $(WITH_BROKER) -private -install $(PROGRAMS) $(GO_TEST) $(TESTED)

# The tests whose result depends on the broker's version have this comment on the line above them.
FIND_MARKED := grep -rx --include '*_test.go' //ci:every-broker
MARKED_TESTS = $(shell $(FIND_MARKED) -h -A1 . | grep -o 'Test[[:alnum:]_]*' | paste -sd '|' -)
MARKED_PACKAGES = $(sort $(dir $(shell $(FIND_MARKED) -l .)))

test-every-broker:
	$(REPORT_RACE)
	SPILLWAY_TEST_ALL=1 $(WITH_BROKER) -private $(GO_TEST) -run '^($(MARKED_TESTS))$$' $(MARKED_PACKAGES)

build:
	go build $(PACKAGES)

lint: build
	golangci-lint run $(PACKAGES)

# Tools are built outside the modules, so that they stay out of go.mod.
APIDIFF_VERSION := v0.0.0-20261211212107-2c960c75c82f
APIDIFF := $(TOOLS)/apidiff-$(APIDIFF_VERSION)/apidiff

$(APIDIFF):
	GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

apidiff: $(APIDIFF)
	@.ci/apidiff $(APIDIFF)

bench:
	@$(WITH_BROKER) -only-private go run ./test/bench $(BENCHFLAGS)

bench-console:
	@$(WITH_BROKER) -only-private go run ./test/consolebench $(BENCHFLAGS)

bench-fleet:
	@$(WITH_BROKER) -only-private go run ./test/fleetbench $(BENCHFLAGS)

bench-db:
	@$(WITH_BROKER) -only-private -install postgresql go run ./test/dbbench $(BENCHFLAGS)

TOXIPROXY_VERSION := v2.11.0
TOXIPROXY := $(TOOLS)/toxiproxy-$(TOXIPROXY_VERSION)/server
CHAOS := $(WITH_BROKER) -only-private -install postgresql go run ./test/chaos -toxiproxy $(TOXIPROXY)

$(TOXIPROXY):
	GOBIN=$(@D) go install github.com/Shopify/toxiproxy/v2/cmd/server@$(TOXIPROXY_VERSION)

chaos: $(TOXIPROXY)
	@$(CHAOS) $(CHAOSFLAGS)

chaos-short: $(TOXIPROXY)
	@$(CHAOS) -short $(CHAOSFLAGS)

FUZZTIME ?= 30s
# By default, shrinking one new input can take longer than the whole run.
FUZZ := go test -run '^$$' -fuzz Fuzz -fuzztime $(FUZZTIME) -fuzzminimizetime 1s
fuzz:
	$(FUZZ) ./internal/wire
	$(FUZZ) ./preset
	$(FUZZ) ./errorqueue
	$(FUZZ) ./codec
