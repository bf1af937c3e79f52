# The gateway on PostgreSQL. Run setup.sh first. `--profile monitoring` adds Prometheus and Grafana.
name: loop-supervisor

services:
  gateway:
    build: ..
    env_file: local/gateway.env
    volumes:
      # A folder, so that a reload sees a new key, or a config that an editor has replaced.
      - ./local/gateway:/etc/loop-supervisor:ro
    ports:
      - "${GATEWAY_ADDRESS:-127.0.0.1}:8787:8787"
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 60s
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  postgres:
    image: postgres:17
    env_file: local/postgres.env
    environment:
      POSTGRES_USER: supervisor
      POSTGRES_DB: supervisor
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that first makes the database listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=supervisor]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    secrets: [reader]
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:latest
    env_file: local/grafana.env
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/loop-supervisor.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/loop-supervisor.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/loop-supervisor.json:ro
      - grafana:/var/lib/grafana
    ports:
      - "127.0.0.1:3000:3000"
    depends_on: [prometheus]
    restart: unless-stopped

secrets:
  reader:
    file: local/gateway/secrets/reader

volumes:
  postgres:
  prometheus:
  grafana:
