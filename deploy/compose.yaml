# PostgreSQL, two schedulers and three workers on one machine. See docs/cluster.md.
name: landfall

x-node: &node
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  depends_on: {database: {condition: service_healthy}}
  environment: &environment
    LANDFALL_DATABASE: postgres://landfall@database/landfall
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}

x-scheduler: &scheduler
  <<: *node
  # Plain HTTP, since the ports are published only on loopback. See docs/logging-in.md for TLS.
  command: [serve, --listen, "0.0.0.0:8470", --allow-http, --slots, "0", --no-publish]
  environment:
    <<: *environment
    LANDFALL_ADMIN_TOKEN: ${LANDFALL_ADMIN_TOKEN:?choose an admin token}

services:
  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: landfall
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, landfall]
      interval: 2s
      retries: 30
  scheduler-1:
    <<: *scheduler
    ports: ["127.0.0.1:8470:8470"]
  scheduler-2:
    <<: *scheduler
    ports: ["127.0.0.1:8471:8470"]
  worker:
    <<: *node
    command: [worker, --slots, "8", --drain, 10m]
    stop_grace_period: 11m
    deploy: {replicas: 3}

volumes:
  database:
