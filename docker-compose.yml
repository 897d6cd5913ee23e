# Put four secrets, and any other PHASEBOARD_* settings, in .env beside this file:
#
#   (umask 077; for name in PHASEBOARD_TOKEN PHASEBOARD_AUDIT_KEY POSTGRES_PASSWORD REDIS_PASSWORD
#   do echo "$name=$(openssl rand -hex 32)"; done >> .env)
#   docker compose up --build --scale inventory=2
name: phaseboard

x-process: &process
  build: .
  init: true
  restart: unless-stopped
  # Longer than any tool's timeout, which is three minutes for a card payment.
  stop_grace_period: 4m
  env_file:
    - path: .env
      required: false
  environment:
    PHASEBOARD_DATA: /data
    PHASEBOARD_TOKEN: ${PHASEBOARD_TOKEN:?see the top of docker-compose.yml}
    PHASEBOARD_AUDIT_KEY: ${PHASEBOARD_AUDIT_KEY:?see the top of docker-compose.yml}
    PHASEBOARD_REDIS_URL: redis://:${REDIS_PASSWORD:?see the top of docker-compose.yml}@redis:6379/0
    PHASEBOARD_DATABASE_URL: postgresql://phaseboard:${POSTGRES_PASSWORD:?see the top of docker-compose.yml}@postgres/phaseboard
  depends_on:
    redis: {condition: service_healthy}
    postgres: {condition: service_healthy}

services:
  api:
    <<: *process
    command: api --host 0.0.0.0 --port 8000
    ports: ["127.0.0.1:8000:8000"]  # Reach it from elsewhere through an HTTPS proxy.
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
  controller: {<<: *process, command: controller}
  validation: {<<: *process, command: agent validation}
  inventory: {<<: *process, command: agent inventory}
  payment: {<<: *process, command: agent payment}
  fulfillment: {<<: *process, command: agent fulfillment}
  jobs: {<<: *process, command: jobs}

  redis:
    image: redis:8
    restart: unless-stopped
    command: >-
      redis-server --appendonly yes --appendfsync always --save "" --maxmemory-policy noeviction
      --requirepass "${REDIS_PASSWORD}"
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: [redis:/data]
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 2s
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: phaseboard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username phaseboard
      interval: 2s
      start_period: 60s

volumes:
  redis:
  postgres:
