name: aminet

# Each container is given its own settings by name, and so none gets another's secrets from .env.
x-database: &database
  AMINET_DATABASE_URL: postgresql://aminet@postgres/aminet
  # Apart from the URL, where @ / % and others would need escaping.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?put one in .env, such as from openssl rand -hex 16}

x-aminet: &aminet
  build:
    context: .
    target: service
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # It publishes no port, and its network is internal: only those that name it reach it.
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: aminet
      POSTGRES_PASSWORD: *password
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: while it initialises, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, aminet]
      interval: 3s
      retries: 20
    restart: unless-stopped

  migrate:
    <<: *aminet
    command: [aminet, migrate]
    environment: *database
    networks: [database]
    healthcheck:
      disable: true
    depends_on:
      postgres:
        condition: service_healthy

  service:
    <<: *aminet
    command: [aminet, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *database
      # Safe only because the port below is on loopback. The first key locks the service regardless.
      AMINET_ALLOW_NO_KEY: "true"
      AMINET_DATABASE_TIMEOUT_SECONDS: ${AMINET_DATABASE_TIMEOUT_SECONDS:-}
      AMINET_MODELS_DIR: ${AMINET_MODELS_DIR:-}
      AMINET_DEFAULT_MODEL: ${AMINET_DEFAULT_MODEL:-}
      AMINET_TEXT_MODEL: ${AMINET_TEXT_MODEL:-}
      AMINET_POLL_SECONDS: ${AMINET_POLL_SECONDS:-}
      AMINET_ALLOWED_HOSTS: ${AMINET_ALLOWED_HOSTS:-}
      AMINET_RATE_LIMIT: ${AMINET_RATE_LIMIT:-}
      AMINET_OIDC_ISSUER: ${AMINET_OIDC_ISSUER:-}
      AMINET_OIDC_AUDIENCE: ${AMINET_OIDC_AUDIENCE:-}
      AMINET_OIDC_SCOPES: ${AMINET_OIDC_SCOPES:-}
      AMINET_OIDC_GROUPS_CLAIM: ${AMINET_OIDC_GROUPS_CLAIM:-}
      AMINET_OIDC_NAME_CLAIM: ${AMINET_OIDC_NAME_CLAIM:-}
      AMINET_OIDC_CLIENTS: ${AMINET_OIDC_CLIENTS:-}
      AMINET_OIDC_CA_FILE: ${AMINET_OIDC_CA_FILE:-}
      AMINET_OIDC_JWKS_URL: ${AMINET_OIDC_JWKS_URL:-}
      AMINET_CDS_CLIENTS: ${AMINET_CDS_CLIENTS:-}
      AMINET_CDS_ORIGINS: ${AMINET_CDS_ORIGINS:-}
      AMINET_PUBLIC_URL: ${AMINET_PUBLIC_URL:-}
      AMINET_FHIR_PROBABILITY_SCALE: ${AMINET_FHIR_PROBABILITY_SCALE:-}
      AMINET_FHIR_SERVERS: ${AMINET_FHIR_SERVERS:-}
      AMINET_FHIR_TIMEOUT_SECONDS: ${AMINET_FHIR_TIMEOUT_SECONDS:-}
      AMINET_FHIR_MAX_PAGES: ${AMINET_FHIR_MAX_PAGES:-}
      AMINET_MAX_BODY_BYTES: ${AMINET_MAX_BODY_BYTES:-}
      AMINET_MAX_BATCH: ${AMINET_MAX_BATCH:-}
      AMINET_MAX_WAITING: ${AMINET_MAX_WAITING:-}
      AMINET_MONITORING_SECONDS: ${AMINET_MONITORING_SECONDS:-}
      AMINET_PERFORMANCE_DAYS: ${AMINET_PERFORMANCE_DAYS:-}
      AMINET_DRIFT_DAYS: ${AMINET_DRIFT_DAYS:-}
      AMINET_DRIFT_WINDOW: ${AMINET_DRIFT_WINDOW:-}
      AMINET_MONITOR_REPLAYS: ${AMINET_MONITOR_REPLAYS:-}
      AMINET_SILENT_HOURS: ${AMINET_SILENT_HOURS:-}
      AMINET_LOG_LEVEL: ${AMINET_LOG_LEVEL:-}
    ports: ["127.0.0.1:8000:8000"]
    networks: [default, database]
    volumes:
      - models:/var/lib/aminet/models
      # A folder, since a mounted file keeps its old content when an editor replaces it.
      - ./deploy/cds:/etc/aminet/cds:ro
      - ./deploy/ca:/etc/aminet/ca:ro
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health/ready')
      interval: 5s
      start_period: 20s
    depends_on:
      migrate:
        condition: service_completed_successfully
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
    restart: unless-stopped

  # No administrator is created, so there is no password to guess. Visitors may only look.
  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_USERS_VIEWERS_CAN_EDIT: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_PLUGINS_PLUGIN_ADMIN_ENABLED: "false"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/aminet/dashboards/operations.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/datasources.yml:/etc/grafana/provisioning/datasources/aminet.yml:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/aminet.yml:ro
      - ./deploy/grafana/dashboards:/etc/aminet/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 30s
    depends_on:
      prometheus:
        condition: service_healthy
    restart: unless-stopped

  # docker compose run --rm -v "$PWD/cohort.csv:/data/cohort.csv:ro" train /data/cohort.csv ...
  train:
    profiles: [train]
    build:
      context: .
      target: train
    network_mode: none
    volumes: ["models:/var/lib/aminet/models"]

  # docker compose --profile run up -d, with the settings of docs/running.md
  run: &run
    profiles: [run]
    build:
      context: .
      target: train
    entrypoint: [python, -m, training.run]
    command:
      - ${AMINET_RUN_MODEL:-ward-deterioration}
      - ${AMINET_RUN_SOURCE:-/data}
      - --schema=${AMINET_RUN_SCHEMA:-}
      - --url=http://service:8000
      - --every=${AMINET_RUN_EVERY:-15}
      - --timezone=${AMINET_RUN_TIMEZONE:-}
      - --link=${SIGN_IN_URL:-http://localhost:8000}
    environment:
      AMINET_API_KEY: ${AMINET_RUN_KEY:-}
      PGPASSWORD: ${AMINET_RUN_PGPASSWORD:-}
      AMINET_NOTIFY: ${AMINET_NOTIFY:-}
    volumes:
      - models:/var/lib/aminet/models:ro
      # A folder, so that each cycle sees the files that have replaced the last ones.
      - ${AMINET_RUN_EXPORT:-./export}:/data:ro
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      service:
        condition: service_healthy
    restart: unless-stopped

  # docker compose --profile feed up -d, with the settings of docs/feed.md
  feed:
    <<: *aminet
    profiles: [feed]
    command:
      - aminet
      - feed
      - --host=0.0.0.0
      - --allow=${AMINET_FEED_ALLOW:-}
      - --timezone=${AMINET_FEED_TIMEZONE:-}
      - --authority=${AMINET_FEED_AUTHORITY:-}
      - --keep-days=${AMINET_FEED_KEEP_DAYS:-400}
    environment: *database
    ports: ["${AMINET_FEED_ADDRESS:-127.0.0.1}:2575:2575"]
    networks: [default, database]
    healthcheck:
      disable: true
    depends_on:
      migrate:
        condition: service_completed_successfully
    restart: unless-stopped

  run-feed:
    <<: *run
    profiles: [feed]
    command:
      - ${AMINET_RUN_MODEL:-ward-deterioration}
      - postgresql://aminet@postgres/aminet
      - --config=/etc/aminet/feed.toml
      - --url=http://service:8000
      - --every=1
      - --timezone=${AMINET_FEED_TIMEZONE:-}
      - --link=${SIGN_IN_URL:-http://localhost:8000}
    environment:
      AMINET_API_KEY: ${AMINET_RUN_KEY:-}
      PGPASSWORD: *password
      AMINET_NOTIFY: ${AMINET_NOTIFY:-}
    networks: [default, database]
    volumes:
      - models:/var/lib/aminet/models:ro
      - ./deploy/feed.toml:/etc/aminet/feed.toml:ro

  # docker compose --profile sign-in up -d, with the settings of docs/access.md
  sign-in:
    profiles: [sign-in]
    image: quay.io/oauth2-proxy/oauth2-proxy:v7.15.3
    command: [--config=/etc/oauth2-proxy.cfg, --http-address=0.0.0.0:4180]
    environment:
      OAUTH2_PROXY_OIDC_ISSUER_URL: ${AMINET_OIDC_ISSUER:-}
      OAUTH2_PROXY_CLIENT_ID: ${AMINET_OIDC_AUDIENCE:-}
      OAUTH2_PROXY_CLIENT_SECRET: ${SIGN_IN_CLIENT_SECRET:-}
      OAUTH2_PROXY_COOKIE_SECRET: ${SIGN_IN_COOKIE_SECRET:-}
      OAUTH2_PROXY_PROVIDER_CA_FILES: ${AMINET_OIDC_CA_FILE:-}
      OAUTH2_PROXY_REDIRECT_URL: ${SIGN_IN_URL:-http://localhost:4180}/oauth2/callback
    ports: ["127.0.0.1:4180:4180"]
    volumes:
      - ./deploy/oauth2-proxy.cfg:/etc/oauth2-proxy.cfg:ro
      - ./deploy/ca:/etc/aminet/ca:ro
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      service:
        condition: service_healthy
    restart: unless-stopped

networks:
  database:
    internal: true

volumes:
  postgres:
  models:
  prometheus:
  grafana:
