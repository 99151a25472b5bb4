# For ../ray/serve.yaml. The app lists its replicas, and each is scraped by name through Ray's proxy.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: instantforget
    authorization: &key
      type: Bearer # older versions give discovery no default
      credentials_file: /etc/prometheus/metrics-key # from `instantforget keys add prometheus --metrics`
    http_sd_configs:
      - url: http://127.0.0.1:8000/replicas
        refresh_interval: 10s
        authorization: *key
