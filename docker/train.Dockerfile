# The training image. From the repository's root:
#   docker build -f docker/train.Dockerfile -t striate .
#   docker build -f docker/train.Dockerfile -t striate:gpu --build-arg EXTRAS="--extra gpu" .
# The gpu extra brings CUDA's libraries as wheels, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.14-slim AS build
ARG EXTRAS=""
ENV UV_PROJECT_ENVIRONMENT=/opt/striate
RUN pip install --no-cache-dir "uv==0.14.*"
WORKDIR /source
COPY . .
RUN uv sync --locked --no-cache --no-dev --no-editable --extra s3 --extra dask --extra postgres $EXTRAS

FROM python:3.14-slim
RUN useradd --create-home --uid 1000 striate && install -d -o striate /runs
COPY --from=build /opt/striate /opt/striate
ENV PATH=/opt/striate/bin:$PATH HF_HOME=/runs/.huggingface
USER 1000
WORKDIR /runs
ENTRYPOINT ["striate"]
