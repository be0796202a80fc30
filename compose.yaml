# A RabbitMQ for "make example" and "make test". Its management UI is at http://127.0.0.1:15672 (guest, guest).
# "docker compose --profile shop up" also runs the shop example, which then stays open, and prints the links to its orders and its console.
services:
  rabbitmq:
    image: rabbitmq:4.2-management
    ports:
      - "127.0.0.1:5672:5672"
      - "127.0.0.1:15672:15672"
    healthcheck:
      # Run as root, the check could create the Erlang cookie first, where the server cannot read it.
      test: ["CMD", "gosu", "rabbitmq", "rabbitmq-diagnostics", "-q", "check_port_connectivity"]
      interval: 3s
      timeout: 10s
      retries: 30

  shop:
    profiles: [shop]
    image: golang:1.25
    working_dir: /src/shop_example
    # "go run" would not pass on the signal to stop.
    command: ["sh", "-c", "go build -buildvcs=false -o /tmp/shop . && exec /tmp/shop -listen :8426"]
    environment:
      AMQP_URL: amqp://guest:guest@rabbitmq:5672/
      GOWORK: "off"
      GOCACHE: /go/cache
    ports:
      - "127.0.0.1:8426:8426"
    volumes:
      - .:/src:ro
      - go:/go
    depends_on:
      rabbitmq:
        condition: service_healthy

volumes:
  go:
