# docker compose up                       the service on the demo bundle, Prometheus and Grafana
# docker compose --profile traffic up     the same, with traffic and an attack that comes and goes
name: instantforget

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-instantforget: &instantforget
  <<: *confined
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  volumes: ["data:/data"]

services:
  demo-bundle:
    <<: *instantforget
    entrypoint: [sh, -c]
    command: ["test -e demo/complete || (instantforget demo --out demo && touch demo/complete)"]
    healthcheck: {disable: true}

  instantforget:
    <<: *instantforget
    # Anonymous only because the port is published on loopback. The admin token is made at first start.
    command: [serve, demo/bundle, --allow-anonymous]
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      demo-bundle: {condition: service_completed_successfully}
    restart: unless-stopped
    stop_grace_period: 30s

  traffic:
    <<: *instantforget
    profiles: [traffic]
    command: [lab, traffic, demo, --url, "http://instantforget:8000"]
    volumes: ["data:/data:ro"]
    healthcheck: {disable: true}
    depends_on:
      instantforget: {condition: service_healthy}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./service/deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    <<: *confined
    image: grafana/grafana:12.2.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone who reaches the port may look. There is no account, so there is no password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/instantforget.json
      # Each of these would connect to the internet.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - ./service/deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./service/deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./service/deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  data:
  prometheus:
