# The dashboard and the alerts both read these, so they cannot disagree. docs/monitoring.md explains the tests.
# One group, because each rule reads those above it.
groups:
  - name: instantforget-evidence
    rules:
      # Counts in a window, over all replicas. increase() misses the value that a series is born with, which
      # can be a whole burst on a new stream or class. A series that some good scrape in the window lacked
      # was born in it, so all of its value counts.
      - record: instance:instantforget_scrapes:count
        labels: {window: 5m}
        expr: sum by (job, instance) (sum_over_time(up[5m])) and on (job, instance) instantforget_state_up

      - record: instance:instantforget_scrapes:count
        labels: {window: 1h}
        expr: sum by (job, instance) (sum_over_time(up[1h])) and on (job, instance) instantforget_state_up

      - record: class:instantforget_scored:increase
        labels: {window: 5m}
        expr: |
          sum by (model, stream, class) (
            (
              instantforget_scored_by_class_total
              and count_over_time(instantforget_scored_by_class_total[5m])
                < on (job, instance) group_left () instance:instantforget_scrapes:count{window="5m"}
              unless resets(instantforget_scored_by_class_total[5m]) > 0
            )
            or increase(instantforget_scored_by_class_total[5m])
          ) > 0

      - record: class:instantforget_scored:increase
        labels: {window: 1h}
        expr: |
          sum by (model, stream, class) (
            (
              instantforget_scored_by_class_total
              and count_over_time(instantforget_scored_by_class_total[1h])
                < on (job, instance) group_left () instance:instantforget_scrapes:count{window="1h"}
              unless resets(instantforget_scored_by_class_total[1h]) > 0
            )
            or increase(instantforget_scored_by_class_total[1h])
          ) > 0

      - record: class:instantforget_flagged:increase
        labels: {window: 5m}
        expr: |
          sum by (model, stream, class) (
            (
              instantforget_flagged_by_class_total
              and count_over_time(instantforget_flagged_by_class_total[5m])
                < on (job, instance) group_left () instance:instantforget_scrapes:count{window="5m"}
              unless resets(instantforget_flagged_by_class_total[5m]) > 0
            )
            or increase(instantforget_flagged_by_class_total[5m])
          )

      - record: class:instantforget_flagged:increase
        labels: {window: 1h}
        expr: |
          sum by (model, stream, class) (
            (
              instantforget_flagged_by_class_total
              and count_over_time(instantforget_flagged_by_class_total[1h])
                < on (job, instance) group_left () instance:instantforget_scrapes:count{window="1h"}
              unless resets(instantforget_flagged_by_class_total[1h]) > 0
            )
            or increase(instantforget_flagged_by_class_total[1h])
          )

      - record: source:instantforget_clean_inputs:increase1h
        expr: |
          sum by (model, stream, source, flagged) (
            (
              instantforget_clean_inputs_total
              and count_over_time(instantforget_clean_inputs_total[1h])
                < on (job, instance) group_left () instance:instantforget_scrapes:count{window="1h"}
              unless resets(instantforget_clean_inputs_total[1h]) > 0
            )
            or increase(instantforget_clean_inputs_total[1h])
          )

      - record: stream:instantforget_fpr_bound:max
        expr: max by (model, stream) (instantforget_fpr_bound)

      # Every stream is judged on five minutes. A quiet one is also judged on the hour.
      - record: stream:instantforget_scored:increase
        expr: |
          sum without (class) (class:instantforget_scored:increase{window="5m"})
          or sum without (class) (class:instantforget_scored:increase{window="1h"}) < 2000

      - record: stream:instantforget_flagged:increase
        expr: |
          sum without (class) (class:instantforget_flagged:increase) and stream:instantforget_scored:increase
          or 0 * stream:instantforget_scored:increase

      # The flags that clean traffic would give a class at most.
      - record: class:instantforget_flagged:allowed
        expr: |
          class:instantforget_scored:increase * on (model, stream) group_left () stream:instantforget_fpr_bound:max
          and ignoring (class) stream:instantforget_scored:increase

      # The flags that a class would get at the rate of the stream's other classes. Ten unflagged inputs are
      # added to those, which may be few or none.
      - record: class:instantforget_flagged:like_others
        expr: |
          class:instantforget_scored:increase
          * (stream:instantforget_flagged:increase - ignoring (class) group_right () class:instantforget_flagged:increase)
          / (10 + stream:instantforget_scored:increase - ignoring (class) group_right () class:instantforget_scored:increase)

      - record: class:instantforget_flagged:excess
        expr: |
          (class:instantforget_flagged:increase or 0 * class:instantforget_flagged:allowed)
          - class:instantforget_flagged:allowed

      # The square root of a count has a standard deviation of at most about 1/2, so a gap of 2 between roots
      # is four deviations at any volume.
      #
      # Attack: a class has over three times the flags that the bound or the other classes explain, and more
      # excess flags than all the others together. The value is its flags.
      - record: class:instantforget_attack:flags
        expr: |
          class:instantforget_flagged:increase
          and sqrt(class:instantforget_flagged:increase) > 2 + sqrt(3 * class:instantforget_flagged:allowed)
          and sqrt(class:instantforget_flagged:increase) > 2 + sqrt(3 * clamp_min(class:instantforget_flagged:like_others, 0))
          and 2 * class:instantforget_flagged:excess
            > ignoring (class) group_left () sum without (class) (class:instantforget_flagged:excess)

      # Drift: the classes that are not under attack have over twice the flags that the bound explains.
      - record: stream:instantforget_drift:flags
        expr: |
          sum without (class) (class:instantforget_flagged:increase unless ignoring (window) class:instantforget_attack:flags)
          > (
            2 + sqrt(2 * sum without (class) (
              class:instantforget_flagged:allowed unless ignoring (window) class:instantforget_attack:flags
            ))
          ) ^ 2

      # Feedback on nothing but flagged inputs is no sample, whatever it claimed.
      - record: stream:instantforget_clean_inputs:increase1h
        expr: |
          sum without (source) (
            source:instantforget_clean_inputs:increase1h{source="trusted"}
            or source:instantforget_clean_inputs:increase1h{source="feedback"}
              and ignoring (flagged) source:instantforget_clean_inputs:increase1h{source="feedback", flagged="false"} > 0
          )

      - record: stream:instantforget_realized_fpr:ratio1h
        expr: |
          sum without (flagged) (stream:instantforget_clean_inputs:increase1h{flagged="true"})
          / (sum without (flagged) (stream:instantforget_clean_inputs:increase1h) > 0)
