version: "2"

linters:
  enable:
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    errcheck:
      exclude-functions:
        - (*github.com/rabbitmq/amqp091-go.Channel).Close
  exclusions:
    rules:
      # Closing what a test or an example has finished with, and printing to a terminal.
      - linters: [errcheck]
        text: "Error return value of `(.*Close|fmt\\.Fprint.*)` is not checked"

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/spillway/spillway]
