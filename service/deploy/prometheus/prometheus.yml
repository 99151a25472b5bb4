global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: instantforget
    static_configs:
      - targets: ["instantforget:8000"]
