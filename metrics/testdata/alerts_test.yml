# For "promtool test rules". There is one sample a minute, and time() starts at 0.
rule_files: [../alerts.yml]

tests:
  - name: a handler's first outcome is its only parking failure
    interval: 1m
    input_series:
      - series: spillway_last_parking_failure_timestamp_seconds{job="shop", instance="a", handler_name="charge"}
        values: _x20 1190x20
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 19m, exp_samples: []}
      - {expr: *firing, eval_time: 26m, exp_samples: []}
    alert_rule_test:
      - alertname: ParkingFails
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: shop, instance: a, handler_name: charge, severity: page}
            exp_annotations: {summary: charge cannot park. See recover_err in its log.}

  - name: one parked message, a restart, and one more
    interval: 1m
    input_series:
      - series: spillway_last_parked_timestamp_seconds{job="shop", instance="a", handler_name="charge"}
        values: _ 50x28 1790x20
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: &parked [{labels: '{alertname="MessagesParked"}', value: 1}]}
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: *parked}
      - {expr: *firing, eval_time: 41m, exp_samples: []}

  - name: a process parks a message and ends
    interval: 1m
    input_series:
      - series: spillway_last_parked_timestamp_seconds{job="shop", instance="a", handler_name="charge"}
        values: _ 50 stale
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: *parked}

  - name: a short pause, and then a long one during which the process is replaced
    interval: 1m
    input_series:
      - series: spillway_paused{job="shop", instance="a", handler_name="charge"}
        values: 1x4 0x14 1x5 stale
      - series: spillway_paused{job="shop", instance="b", handler_name="charge"}
        values: _x27 1x7 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: []}
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="HandlerPaused"}', value: 1}]}
      - {expr: *firing, eval_time: 38m, exp_samples: []}

  - name: a publish fails before the first scrape, again right after a restart, and again later
    interval: 1m
    input_series:
      - series: spillway_publishes_total{job="shop", instance="a", result="confirmed"}
        values: 10+10x19 10+10x30
      - series: spillway_publishes_total{job="shop", instance="a", result="unroutable"}
        values: 1x39 2x10
      - series: spillway_publishes_total{job="shop", instance="a", result="refused"}
        values: 0x50
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: &publishes [{labels: '{alertname="PublishesFail"}', value: 1}]}
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: *publishes}
      - {expr: *firing, eval_time: 39m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: *publishes}
      - {expr: *firing, eval_time: 46m, exp_samples: []}

  - name: one handler keeps requeueing, one retries too often, and one is healthy
    interval: 1m
    input_series:
      - series: spillway_outcomes_total{job="shop", instance="a", handler_name="mail", outcome="requeued"}
        values: 0+1x30
      - series: spillway_outcomes_total{job="shop", instance="a", handler_name="charge", outcome="handled"}
        values: 0+100x30
      - series: spillway_retries_total{job="shop", instance="a", handler_name="charge", retry="local"}
        values: 0+30x30
      - series: spillway_outcomes_total{job="shop", instance="a", handler_name="ship", outcome="handled"}
        values: 0+100x30
      - series: spillway_retries_total{job="shop", instance="a", handler_name="ship", retry="local"}
        values: 0+10x30
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: count by (alertname, handler_name) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MessagesKeepComingBack", handler_name="mail"}', value: 1}
          - {labels: '{alertname="ManyRetries", handler_name="charge"}', value: 1}

  - name: parked messages wait for an hour
    interval: 1m
    input_series:
      - {series: 'rabbitmq_queue_messages{queue="error.queue"}', values: 3x70}
      - {series: 'rabbitmq_queue_messages{queue="orders"}', values: 500x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m, exp_samples: []}
      - {expr: *firing, eval_time: 60m, exp_samples: [{labels: '{alertname="ParkedMessagesAreWaiting"}', value: 1}]}

  - name: one outbox has a stuck message, one cannot be read, and one keeps up
    interval: 1m
    input_series:
      - {series: 'spillway_outbox_oldest_age_seconds{job="shop", instance="a"}', values: 0+60x20}
      - {series: 'spillway_outbox_readable{job="bank", instance="a", outbox="loans"}', values: 1 0x20}
      - {series: 'spillway_outbox_readable{job="bank", instance="a", outbox="cards"}', values: 1x20}
      - {series: 'spillway_outbox_oldest_age_seconds{job="mail", instance="a"}', values: 2x20}
      - {series: 'spillway_outbox_readable{job="mail", instance="a"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="OutboxIsBehind", job="shop"}', value: 1}
          - {labels: '{alertname="OutboxIsBehind", job="bank"}', value: 1}

  - name: a pause by hand does not page, also in an outage, and does not hide another replica's outage
    interval: 1m
    input_series:
      - {series: 'spillway_paused{job="shop", instance="a", handler_name="charge"}', values: 1x300}
      - {series: 'spillway_queue_paused{job="shop", instance="a", handler_name="charge", queue="orders"}', values: 0x3 1x296}
      - {series: 'spillway_paused{job="shop", instance="b", handler_name="charge"}', values: 0x30 1x20 0x249}
      - {series: 'spillway_queue_paused{job="shop", instance="b", handler_name="charge", queue="orders"}', values: 0x300}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 45m, exp_samples: [{labels: '{alertname="HandlerPaused"}', value: 1}]}
      - {expr: *firing, eval_time: 200m, exp_samples: []}
      - {expr: *firing, eval_time: 250m, exp_samples: [{labels: '{alertname="QueueLeftPaused"}', value: 1}]}

  - name: a key is held for 70 minutes
    interval: 1m
    input_series:
      - {series: 'spillway_oldest_held_key_age_seconds{job="shop", instance="a", queue="orders"}', values: 0+60x70 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 60m, exp_samples: []}
      - {expr: *firing, eval_time: 62m, exp_samples: [{labels: '{alertname="KeyHeld"}', value: 1}]}
      - {expr: *firing, eval_time: 73m, exp_samples: []}

  - name: a call hangs for eight minutes
    interval: 1m
    input_series:
      - {series: 'spillway_oldest_call_age_seconds{job="shop", instance="a", handler_name="charge", queue="orders"}', values: 0+60x8 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="QueueStuck"}', value: 1}]}
      - {expr: *firing, eval_time: 10m, exp_samples: []}
