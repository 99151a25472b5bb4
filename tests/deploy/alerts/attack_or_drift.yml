# Samples are a minute apart: 0+200x30 is 200 inputs a minute for half an hour.
rule_files:
  - ../../../service/deploy/prometheus/recording.yml
  - ../../../service/deploy/prometheus/alerts.yml
evaluation_interval: 1m
group_eval_order: [instantforget-evidence, instantforget-defence, instantforget-service]

tests:
  - name: clean traffic raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+2x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+3x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="ship"}', values: 0+200x30}
    promql_expr_test:
      - eval_time: 25m
        expr: &firing count by (alertname, stream, class, code, instance) (ALERTS{alertstate="firing"})
        exp_samples: []

  - name: flags that gather on one class are an attack, which clears when it ends
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+200x9 2100+300x9 5000+200x10}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+2x9 120+102x9 1040+2x10}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+2x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="ship"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="ship"}', values: 0+2x30}
    promql_expr_test:
      - eval_time: 9m
        expr: *firing
        exp_samples: []
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetAttack", stream="s", class="cat"}', value: 1}
      - eval_time: 19m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetAttack", stream="s", class="cat"}', value: 1}
      - eval_time: 26m
        expr: *firing
        exp_samples: []

  - name: flags that rise everywhere are drift, even unevenly
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+80x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+30x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="ship"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="ship"}', values: 0+40x30}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples: []
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetDrift", stream="s"}', value: 1}

  - name: an attack during drift is both
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+600x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+450x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+20x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="ship"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="ship"}', values: 0+20x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetAttack", stream="s", class="cat"}', value: 1}
          - {labels: '{alertname="InstantForgetDrift", stream="s"}', value: 1}

  - name: an attack is seen among two classes, at an FPR of 10%
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.125x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+400x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+220x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+20x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetAttack", stream="s", class="cat"}', value: 1}

  - name: drift among two classes is no attack
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.125x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+110x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+90x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetDrift", stream="s"}', value: 1}

  - name: a clean stream of mostly one class has all its flags there, and is no attack
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+2000x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+30x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+5x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples: []

  - name: drift on a stream of mostly one class is no attack
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+2000x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+600x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+10x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+3x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetDrift", stream="s"}', value: 1}

  - name: a stream of nothing but triggered inputs is an attack
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+100x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+100x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetAttack", stream="s", class="cat"}', value: 1}

  - name: three flags on a quiet stream raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0x10 3x19}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0x10 3x19}
    promql_expr_test:
      - eval_time: 13m
        expr: *firing
        exp_samples: []
      - eval_time: 25m
        expr: *firing
        exp_samples: []

  - name: a slow attack on a quiet stream is seen over the hour
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x60}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x60}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x60}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+1x60}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+0.4x60}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+1x60}
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: []
      - eval_time: 55m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetAttack", stream="s", class="cat"}', value: 1}

  - name: one class that is somewhat harder than the bound is no attack
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+2000x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+80x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+2000x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples: []

  - name: drift that hits a small class hardest is still drift
    interval: 1m
    input_series:
      - {series: 'up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_state_up{job="instantforget", instance="a"}', values: 1x30}
      - {series: 'instantforget_fpr_bound{job="instantforget", instance="a", model="m", stream="s"}', values: 0.02x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+200x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="cat"}', values: 0+120x30}
      - {series: 'instantforget_scored_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+2000x30}
      - {series: 'instantforget_flagged_by_class_total{job="instantforget", instance="a", model="m", stream="s", class="dog"}', values: 0+300x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="InstantForgetDrift", stream="s"}', value: 1}
