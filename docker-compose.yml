# Set FITSERVE_API_KEY and POSTGRES_PASSWORD, here or in .env, then run `docker compose up`.
# Neither has a default: without them, the API and Postgres refuse to start.
x-fitserve: &fitserve
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    FITSERVE_API_KEY: ${FITSERVE_API_KEY:-}
    FITSERVE_DATABASE_URL: postgresql://fitserve@postgres/fitserve
    # Outside the URL, a password needs no escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:-}
  volumes:
    - files:/data
  depends_on:
    postgres:
      condition: service_healthy

services:
  api:
    <<: *fitserve
    command: [serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8000/health/ready")
      interval: 10s

  worker:
    <<: *fitserve
    command: [worker]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: fitserve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fitserve]
      interval: 2s
      retries: 30

volumes:
  files:
  database:
