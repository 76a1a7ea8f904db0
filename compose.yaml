# Redis, the controller, workers, the API and Flower, for one cluster:
#
#   cp .env.example .env    # and fill it in
#   docker compose up --build --detach --wait
#   docker compose exec controller nodemend status

name: nodemend

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-nodemend: &nodemend
  <<: *confined
  build: .
  init: true
  # The kubeconfig's owner, since its mode is usually 0600. The group is the image's own.
  user: "${KUBECONFIG_UID:-1000}:10001"
  tmpfs: [/tmp]
  stop_grace_period: 30s
  depends_on:
    redis: {condition: service_healthy}

x-redis-url: &redis-url
  NODEMEND_REDIS_URL: redis://:${REDIS_PASSWORD:?choose a password for Redis in .env, as .env.example shows}@redis:6379/0

x-engine-environment: &engine-environment
  <<: *redis-url
  KUBECONFIG: /etc/nodemend/kubeconfig
  NODEMEND_CONFIG: /etc/nodemend/settings.yaml

x-engine-files: &engine-files
  - &kubeconfig
    type: bind
    source: ${KUBECONFIG_FILE:?give the path of a kubeconfig in .env, as .env.example shows}
    target: /etc/nodemend/kubeconfig
    read_only: true
    bind: {create_host_path: false}
  - &settings
    type: bind
    source: ${SETTINGS_FILE:-/dev/null}
    target: /etc/nodemend/settings.yaml
    read_only: true
    bind: {create_host_path: false}

x-probing: &probing
  interval: 15s
  timeout: 10s
  retries: 3
  start_period: 60s

services:
  redis:
    <<: *confined
    image: redis:8.8
    user: redis
    command: [
      redis-server, --bind, 0.0.0.0, --port, "6379", --requirepass, "${REDIS_PASSWORD:-}",
      --dir, /data, --appendonly, "yes", --save, "",
      --maxmemory, "${REDIS_MAXMEMORY:-512mb}", --maxmemory-policy, noeviction,
    ]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-}
    volumes: ["redis:/data"]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      <<: *probing
      interval: 5s
      # Without -e, redis-cli exits 0 on an error reply, such as the one while the data is loading.
      test: [CMD, redis-cli, -e, -h, 127.0.0.1, -p, "6379", ping]

  controller:
    <<: *nodemend
    command: [controller]
    environment:
      <<: *engine-environment
      NODEMEND_HTTP__HOST: 0.0.0.0
      NODEMEND_HTTP__PORT: "8470"
      NODEMEND_HTTP__TOKEN: ${NODEMEND_HTTP__TOKEN:?choose a token for publishers in .env, as .env.example shows}
    volumes: *engine-files
    ports: ["127.0.0.1:${CONTROLLER_PORT:-8470}:8470"]
    healthcheck:
      <<: *probing
      test:
        - CMD
        - python
        - -c
        # The image has no curl. Docker may pass on the host's proxy variables, which must not apply here.
        - &get >-
          import sys, urllib.request as r; [r.build_opener(r.ProxyHandler({})).open(url) for url in sys.argv[1:]]
        - http://127.0.0.1:8470/healthz
        - http://127.0.0.1:8470/readyz

  worker:
    <<: *nodemend
    command: [worker]
    environment: *engine-environment
    # Add the files of providers and receivers in compose.override.yaml, as docs/how-to/compose.md shows.
    volumes: *engine-files
    deploy:
      replicas: ${WORKERS:-2}
    healthcheck:
      <<: *probing
      # A worker is named after its host, which is its container.
      test: [CMD, nodemend, worker, --check]

  # It listens on its container's loopback, until compose.override.yaml gives it TLS, as docs/how-to/compose.md shows.
  api:
    <<: *nodemend
    command: [api]
    environment:
      <<: *engine-environment
      NODEMEND_API__PORT: "8480"
      NODEMEND_FLOWER__PORT: "${FLOWER_PORT:-5555}"  # for the console's links
      XDG_STATE_HOME: /var/lib/nodemend
    volumes: [*kubeconfig, *settings, "history:/var/lib/nodemend"]
    healthcheck:
      <<: *probing
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8480))"]

  flower:
    <<: *nodemend
    command: [flower]
    environment:
      <<: *redis-url
      NODEMEND_FLOWER__HOST: 0.0.0.0
      NODEMEND_FLOWER__PORT: "5555"
      NODEMEND_FLOWER__BASIC_AUTH: ${NODEMEND_FLOWER__BASIC_AUTH:?give user:password for Flower in .env, as .env.example shows}
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]
    healthcheck:
      <<: *probing
      test: [CMD, python, -c, *get, "http://127.0.0.1:5555/healthcheck"]

volumes:
  redis:
  history:
