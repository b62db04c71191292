# The serving image, without TensorFlow or Beam. From the repository's root:
#   docker build -f docker/serve.Dockerfile -t striate-serve .
#   docker run -p 127.0.0.1:8000:8000 -v "$PWD/model.onnx:/model.onnx:ro" striate-serve /model.onnx
FROM python:3.14-slim AS build
ENV UV_PROJECT_ENVIRONMENT=/opt/striate
RUN pip install --no-cache-dir "uv==0.14.*"
WORKDIR /source
COPY . .
RUN uv sync --locked --no-cache --only-group serve && uv pip install --no-cache --no-deps --python /opt/striate .

FROM python:3.14-slim
RUN useradd --create-home --uid 1000 striate
COPY --from=build /opt/striate /opt/striate
ENV PATH=/opt/striate/bin:$PATH
USER 1000
WORKDIR /home/striate
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/ready')"]
# Within the container it must listen on every interface; `-p` decides who can reach it.
ENTRYPOINT ["striate", "serve", "--host", "0.0.0.0"]
