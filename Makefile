# Each target finds or starts the RabbitMQ that it needs: see CONTRIBUTING.md.
WITH_BROKER := go run ./internal/testbroker/withbroker

.PHONY: example test lint bench chaos fuzz

example:
	@$(WITH_BROKER) go run ./router_example

# Most tests wait on the broker, so more of them run at once than there are cores.
test:
	$(WITH_BROKER) -private go test -race -count=1 -parallel 8 $(TESTFLAGS) ./...

lint:
	go build ./...
	go vet ./...
	golangci-lint run ./...

bench:
	@$(WITH_BROKER) -only-private go run ./internal/bench $(BENCHFLAGS)

FUZZTIME ?= 30s
fuzz:
	go test ./internal/wire -run '^$$' -fuzz FuzzCopy -fuzztime $(FUZZTIME)
	go test ./preset -run '^$$' -fuzz FuzzParseSettings -fuzztime $(FUZZTIME)
	go test ./errorqueue -run '^$$' -fuzz Fuzz -fuzztime $(FUZZTIME)
