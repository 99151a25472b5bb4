# Samples are a minute apart: 0+200x30 is 200 inputs a minute for half an hour.
rule_files:
  - ../../../service/deploy/prometheus/recording.yml
  - ../../../service/deploy/prometheus/alerts.yml
evaluation_interval: 1m
group_eval_order: [instantforget-evidence, instantforget-defence, instantforget-service]

tests:
  - name: a trusted stream's FPR above the bound
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="trusted", flagged="true"}', values: 0+10x30}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="trusted", flagged="false"}', values: 0+90x30}
    promql_expr_test:
      - eval_time: 25m
        expr: &firing count by (alertname, stream, class, code, instance) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="InstantForgetFprAboveBound", stream="s"}', value: 1}

  - name: an FPR under the bound
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="trusted", flagged="true"}', values: 0+15x30}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="trusted", flagged="false"}', values: 0+985x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples: []

  - name: a small unlucky sample
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="feedback", flagged="true"}', values: _x5 2x25}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="feedback", flagged="false"}', values: _x5 18x25}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples: []

  - name: one batch of random feedback above the bound
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="feedback", flagged="true"}', values: _x5 30x25}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="feedback", flagged="false"}', values: _x5 170x25}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetFprAboveBound", stream="s"}', value: 1}

  - name: feedback on flagged inputs alone is no FPR, and spoils no trusted one
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="feedback", flagged="true"}', values: 0+50x30}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="feedback", flagged="false"}', values: 0x30}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="trusted", flagged="true"}', values: 0+1x30}
      - {series: 'instantforget_clean_inputs_total{job="instantforget", instance="a", model="m", stream="s", source="trusted", flagged="false"}', values: 0+99x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples: []
