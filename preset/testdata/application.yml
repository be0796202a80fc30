# Order service
server:
  port: ${PORT:8080}

info:
  version: @project.version@

spring:
  application:
    name: orders
  profiles:
    active: ${PROFILE:dev}
  datasource:
    url: jdbc:postgresql://localhost/orders
    password: ${DB_PASSWORD}
  rabbitmq:
    host: localhost
    password: not-for-output
    template:
      retry:
        enabled: false
        max-attempts: 9
    listener:
      direct:
        prefetch: 7
      simple:
        acknowledge-mode: AUTO
        prefetch: "50"
        concurrency: 4
        max-concurrency: 8
        auto-startup: true
        defaultRequeueRejected: false
        retry:
          enabled: true
          initial_interval: 500
          multiplier: 2.0
          max-interval: PT30S
          max-attempts: 5
          stateless: true

spillway:
  delayed-retry: [10s, 1m, 10m]
  topology.error.queue: orders.errors

logging.level.root: INFO
---
spring:
  config:
    activate:
      on-profile: prod
  rabbitmq:
    host: rabbit
