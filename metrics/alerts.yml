# Prometheus alert rules for Spillway. Name this file under rule_files.
groups:
  - name: spillway
    rules:
      # max_over_time keeps the alert when the process that set the time has ended.
      - alert: MessagesParked
        expr: time() - max_over_time(spillway_last_parked_timestamp_seconds[10m]) < 600
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.handler_name }} is parking messages. Run "spillway stats".'

      - alert: ParkingFails
        expr: time() - max_over_time(spillway_last_parking_failure_timestamp_seconds[5m]) < 300
        labels: {severity: page}
        annotations:
          summary: '{{ $labels.handler_name }} cannot park. See recover_err in its log.'

      # The range bridges a restart during the pause, which would otherwise start the 10 minutes again.
      # A pause by hand does not page.
      - alert: HandlerPaused
        expr: |
          max by (job, handler_name) (
            max_over_time(spillway_paused[2m])
            unless on (job, instance, handler_name) max_over_time(spillway_queue_paused[2m]) == 1
          ) == 1
        for: 10m
        labels: {severity: page}
        annotations:
          summary: '{{ $labels.handler_name }} has been paused for 10 minutes. Its log says why.'

      - alert: QueueStuck
        expr: max by (job, handler_name, queue) (spillway_oldest_call_age_seconds) > 300
        labels: {severity: page}
        annotations:
          summary: 'A call of {{ $labels.handler_name }} on {{ $labels.queue }} has run for over 5 minutes. Its log names the message.'

      - alert: KeyHeld
        expr: max by (job, queue) (spillway_oldest_held_key_age_seconds) > 3600
        labels: {severity: ticket}
        annotations:
          summary: 'A key of {{ $labels.queue }} has been held for over an hour. Run "spillway keys".'

      - alert: QueueLeftPaused
        expr: max by (job, queue) (max_over_time(spillway_queue_paused[2m])) == 1
        for: 4h
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.queue }} has been paused by hand for 4 hours.'

      # increase() misses a failure that comes before a process's first scrape.
      # The second line catches it in a new process, and the third in a restarted one.
      - alert: PublishesFail
        expr: |
          increase(spillway_publishes_total{result!="confirmed"}[5m]) > 0
          or (spillway_publishes_total{result!="confirmed"} > 0 unless spillway_publishes_total offset 5m)
          or (spillway_publishes_total{result!="confirmed"} > 0 and on (job, instance) resets(spillway_publishes_total[5m]) > 0)
        labels: {severity: ticket}
        annotations:
          summary: 'Publishes fail as {{ $labels.result }}.'

      - alert: MessagesKeepComingBack
        expr: sum by (job, handler_name) (rate(spillway_outcomes_total{outcome="requeued"}[5m])) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.handler_name }} has been requeueing messages for 15 minutes.'

      - alert: ManyRetries
        expr: |
          sum by (job, handler_name) (rate(spillway_retries_total[10m]))
          > 0.2 * sum by (job, handler_name) (rate(spillway_outcomes_total[10m]))
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.handler_name }} has more than one retry for every five deliveries.'

      # Every replica reports the same table.
      - alert: OutboxIsBehind
        expr: |
          max by (job, outbox) (spillway_outbox_oldest_age_seconds) > 300
          or max by (job, outbox) (max_over_time(spillway_outbox_readable[5m])) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: 'The outbox of {{ $labels.job }} is not sending all its messages. Its log says why.'

      # From RabbitMQ's Prometheus plugin, with per-object metrics. It also sees what the broker dead-letters by itself.
      - alert: ParkedMessagesAreWaiting
        expr: rabbitmq_queue_messages{queue=~"error.queue|dlx_queue"} > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.queue }} has held messages for an hour.'
