# Each target finds or starts the RabbitMQ that it needs: see CONTRIBUTING.md.
WITH_BROKER := go run ./internal/testbroker/withbroker

# test/ is a module of its own, so that what only tests need stays out of users' builds. go.work joins the two.
PACKAGES := ./... ./test/...

.PHONY: example test lint bench chaos chaos-short fuzz

example:
	@$(WITH_BROKER) go run ./router_example

# Most tests wait on the broker, so more of them run at once than there are cores.
test:
	$(WITH_BROKER) -private go test -race -count=1 -parallel 8 $(TESTFLAGS) $(PACKAGES)

lint:
	go build $(PACKAGES)
	go vet $(PACKAGES)
	golangci-lint run $(PACKAGES)

bench:
	@$(WITH_BROKER) -only-private go run ./test/bench $(BENCHFLAGS)

# Toxiproxy is built outside the module, so that it stays out of go.mod.
TOXIPROXY_VERSION := v2.11.0
TOXIPROXY := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/spillway/toxiproxy-$(TOXIPROXY_VERSION)/server
CHAOS := $(WITH_BROKER) -only-private go run ./test/chaos -toxiproxy $(TOXIPROXY)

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
