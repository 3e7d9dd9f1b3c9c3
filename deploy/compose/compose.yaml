# Sidelane on one machine. It needs a file .env here, from ../new-secrets.
name: sidelane

x-environment: &environment
  SIDELANE_MONGO_URL: mongodb://sidelane:${MONGODB_PASSWORD:?}@mongodb/sidelane?authSource=admin
  SIDELANE_METRICS_HOST: 0.0.0.0
  SIDELANE_METRICS_PORT: "9464"
  SIDELANE_DRAIN_SECONDS: "120"
  SIDELANE_EGRESS_ALLOW: ${SIDELANE_EGRESS_ALLOW:-}
  SIDELANE_PUBLIC_URL: ${SIDELANE_PUBLIC_URL:-}
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

x-container: &container
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *container
  init: true
  restart: unless-stopped
  # Runs drain first, then the bus. An idle service stops immediately.
  stop_grace_period: 250s
  tmpfs: [/tmp]
  depends_on:
    nats: {condition: service_started}
    mongodb: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9464/readyz")
    interval: 10s
    start_period: 60s

services:
  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      <<: *environment
      SIDELANE_NATS_URL: nats://gateway:${NATS_PASSWORD_GATEWAY:?}@nats:4222
      SIDELANE_ADMIN_KEY: ${SIDELANE_ADMIN_KEY:?}
      SIDELANE_HOST: 0.0.0.0
      # A proxy on the host connects from the Compose network's gateway address, not from loopback.
      SIDELANE_TRUSTED_PROXIES: ${SIDELANE_TRUSTED_PROXIES:-127.0.0.0/8,::1}
    # Plain HTTP, so only for this machine. Put a proxy with TLS in front of it.
    ports: ["127.0.0.1:8080:8080"]

  dispatch:
    <<: *service
    command: [serve, dispatch]
    environment:
      <<: *environment
      SIDELANE_NATS_URL: nats://dispatch:${NATS_PASSWORD_DISPATCH:?}@nats:4222

  vault:
    <<: *service
    command: [serve, vault]
    environment:
      <<: *environment
      SIDELANE_NATS_URL: nats://vault:${NATS_PASSWORD_VAULT:?}@nats:4222
      SIDELANE_ENCRYPTION_KEYS: ${SIDELANE_ENCRYPTION_KEYS:?}

  audit:
    <<: *service
    command: [serve, audit]
    environment:
      <<: *environment
      SIDELANE_NATS_URL: nats://audit:${NATS_PASSWORD_AUDIT:?}@nats:4222

  mcp-proxy:
    <<: *service
    command: [serve, mcp-proxy]
    environment:
      <<: *environment
      SIDELANE_NATS_URL: nats://mcp-proxy:${NATS_PASSWORD_MCP_PROXY:?}@nats:4222

  turns:
    <<: *service
    command: [serve, turns]
    environment:
      <<: *environment
      SIDELANE_NATS_URL: nats://turns:${NATS_PASSWORD_TURNS:?}@nats:4222

  scheduler:
    <<: *service
    command: [serve, scheduler]
    environment:
      <<: *environment
      SIDELANE_NATS_URL: nats://scheduler:${NATS_PASSWORD_SCHEDULER:?}@nats:4222

  forms:
    <<: *service
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: forms}
    command: [serve, forms]
    # Docker mounts a tmpfs with noexec, and a playbook may run a script from there.
    tmpfs: ["/tmp:exec"]
    stop_grace_period: 3610s
    environment:
      <<: *environment
      SIDELANE_NATS_URL: nats://forms:${NATS_PASSWORD_FORMS:?}@nats:4222
      SIDELANE_DRAIN_SECONDS: "1800"
      SIDELANE_FORMS_DIR: /etc/sidelane/forms
    volumes: ["${FORMS_DIR:-./forms}:/etc/sidelane/forms:ro"]

  nats-accounts:
    <<: *container
    entrypoint: [sh, -c, sidelane nats-accounts > /tmp/accounts.conf]
    # A new volume inherits the permissions of its mount point.
    volumes: ["nats-accounts:/tmp"]

  nats:
    image: nats:2.15-alpine
    restart: unless-stopped
    command: [nats-server, --config, /etc/nats/nats.conf]
    # After a failed write, a stream rejects every write until its server restarts. Compose
    # restarts only a container that exits. The client port opens once the streams are loaded.
    healthcheck:
      test: "! nc -z 127.0.0.1 4222 || wget -qO /dev/null http://127.0.0.1:8222/healthz || kill 1"
      interval: 15s
    depends_on:
      nats-accounts: {condition: service_completed_successfully}
    environment:
      NATS_PASSWORD_GATEWAY: ${NATS_PASSWORD_GATEWAY:?}
      NATS_PASSWORD_DISPATCH: ${NATS_PASSWORD_DISPATCH:?}
      NATS_PASSWORD_VAULT: ${NATS_PASSWORD_VAULT:?}
      NATS_PASSWORD_AUDIT: ${NATS_PASSWORD_AUDIT:?}
      NATS_PASSWORD_MCP_PROXY: ${NATS_PASSWORD_MCP_PROXY:?}
      NATS_PASSWORD_TURNS: ${NATS_PASSWORD_TURNS:?}
      NATS_PASSWORD_SCHEDULER: ${NATS_PASSWORD_SCHEDULER:?}
      NATS_PASSWORD_FORMS: ${NATS_PASSWORD_FORMS:?}
    volumes:
      - ./nats.conf:/etc/nats/nats.conf:ro
      - nats-accounts:/etc/nats/accounts:ro
      - nats:/data

  mongodb:
    image: mongo:8.0
    restart: unless-stopped
    environment:
      MONGO_INITDB_ROOT_USERNAME: sidelane
      MONGO_INITDB_ROOT_PASSWORD: ${MONGODB_PASSWORD:?}
    # A replica set with passwords needs a key file, also when it has one member.
    # The parameter and the settings shorten failover if more members are added.
    entrypoint:
      - bash
      - -ec
      - |
        head -c 48 /dev/urandom | base64 | install -m 400 -o mongodb /dev/stdin /etc/replica.key
        exec docker-entrypoint.sh mongod --replSet sidelane --keyFile /etc/replica.key --bind_ip_all \
          --setParameter oplogFetcherSteadyStateMaxFetcherRestarts=0
    healthcheck:
      test:
        - CMD
        - mongosh
        - --quiet
        - mongodb://mongodb/admin?directConnection=true
        - --eval
        - |
          db.auth("sidelane", process.env.MONGO_INITDB_ROOT_PASSWORD);
          if (!db.hello().setName) {
            rs.initiate({
              _id: "sidelane",
              members: [{_id: 0, host: "mongodb:27017"}],
              settings: {electionTimeoutMillis: 4000, catchUpTimeoutMillis: 500, heartbeatIntervalMillis: 100},
            });
          }
          quit(db.hello().isWritablePrimary ? 0 : 1);
      interval: 10s
      start_period: 90s
    volumes: ["mongodb:/data/db"]

volumes:
  mongodb:
  nats:
  nats-accounts:
