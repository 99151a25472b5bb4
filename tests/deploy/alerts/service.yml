# Samples are a minute apart: 0+200x30 is 200 inputs a minute for half an hour.
rule_files:
  - ../../../service/deploy/prometheus/recording.yml
  - ../../../service/deploy/prometheus/alerts.yml
evaluation_interval: 1m
group_eval_order: [instantforget-evidence, instantforget-defence, instantforget-service]

tests:
  - name: a stream left off, through a restart, until it is switched on
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x9 0 1x19}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x9 stale 1x19}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_stream_mode{job="instantforget", instance="a", stream="left", mode="off"}', values: 1x9 stale 1x9 0x9}
      - {series: 'instantforget_stream_mode{job="instantforget", instance="a", stream="brief", mode="off"}', values: 1x5 0x24}
    promql_expr_test:
      - eval_time: 14m
        expr: &firing count by (alertname, stream, class, code, instance) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetStreamOff", stream="left"}', value: 1}
      - eval_time: 22m
        expr: *firing
        exp_samples: []

  - name: a replica that is down, and an engine that does not come back
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_model_ready{job="instantforget", instance="a", model="m"}', values: 1x9 0x20}
      - {series: 'up{job="instantforget", instance="b"}', values: 0x30}
    promql_expr_test:
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetDown", instance="b"}', value: 1}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetDown", instance="a"}', value: 1}
          - {labels: '{alertname="InstantForgetDown", instance="b"}', value: 1}

  - name: no replica at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    promql_expr_test:
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetDown"}', value: 1}

  - name: shed load is a failure, and callers' own mistakes are not
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_requests_total{job="instantforget", instance="a", route="/v1/predict"}', values: 0+1000x30}
      - {series: 'instantforget_errors_total{job="instantforget", instance="a", code="overloaded"}', values: 0+50x30}
      - {series: 'instantforget_errors_total{job="instantforget", instance="a", code="bad_input"}', values: 0+300x30}
      - {series: 'instantforget_errors_total{job="instantforget", instance="a", code="engine_failed"}', values: 0+1x30}
      # Probes and admin routes are not among the requests that the share is of.
      - {series: 'instantforget_errors_total{job="instantforget", instance="a", code="unavailable", kind="other"}', values: 0+90x30}
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetFailingRequests", code="overloaded"}', value: 1}

  - name: the shared state is out of reach
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x10}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x3 0x6}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples: []
      - eval_time: 7m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetStateUnreachable", instance="a"}', value: 1}
