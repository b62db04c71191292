# MLflow on PostgreSQL, with training and serving beside it. Ports are published on loopback only.
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16)    # keep it: the database remembers the first one
#   docker compose -f docker/compose.yaml run train run digits
#   MODEL=digits@champion docker compose -f docker/compose.yaml up serve
name: striate

x-training-image: &training-image
  image: striate
  build: {context: .., dockerfile: docker/train.Dockerfile}

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -U, mlflow], interval: 3s, retries: 20}

  mlflow:
    <<: *training-image
    entrypoint: [mlflow, server, --host, 0.0.0.0, --artifacts-destination, /runs/files]
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@postgres/mlflow
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
      MLFLOW_DISABLE_TELEMETRY: "true"
      PGPASSWORD: ${POSTGRES_PASSWORD}
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["files:/runs"]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5000/health')"]
      interval: 3s
      retries: 40

  train:
    <<: *training-image
    profiles: [train]
    environment: {MLFLOW_TRACKING_URI: "http://mlflow:5000"}
    volumes: ["runs:/runs", "${DATA:-.}:/data:ro"]
    depends_on: {mlflow: {condition: service_healthy}}

  serve:
    build: {context: .., dockerfile: docker/serve.Dockerfile}
    profiles: [serve]
    command: ["${MODEL:-digits@champion}"]
    environment: {MLFLOW_TRACKING_URI: "http://mlflow:5000"}
    ports: ["127.0.0.1:8000:8000"]
    depends_on: {mlflow: {condition: service_healthy}}

volumes: {database: {}, files: {}, runs: {}}
