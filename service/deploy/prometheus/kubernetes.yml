# For the manifests in ../kubernetes. Each pod is scraped by itself, since each has its own counters.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: instantforget
    dns_sd_configs:
      - names: [instantforget-pods.instantforget.svc.cluster.local]
        type: A
        port: 8000
    authorization:
      credentials_file: /etc/prometheus/metrics-key # from `instantforget keys add prometheus --metrics`
