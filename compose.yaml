# A RabbitMQ for "make example" and "make test". Its management UI is at http://127.0.0.1:15672 (guest, guest).
services:
  rabbitmq:
    image: rabbitmq:4-management
    ports:
      - "127.0.0.1:5672:5672"
      - "127.0.0.1:15672:15672"
    healthcheck:
      # Run as root, the check could create the Erlang cookie first, where the server cannot read it.
      test: ["CMD", "gosu", "rabbitmq", "rabbitmq-diagnostics", "-q", "check_port_connectivity"]
      interval: 3s
      timeout: 10s
      retries: 30
