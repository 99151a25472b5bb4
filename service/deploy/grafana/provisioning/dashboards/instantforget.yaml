apiVersion: 1
providers:
  - name: InstantForget
    type: file
    options:
      path: /etc/grafana/dashboards
