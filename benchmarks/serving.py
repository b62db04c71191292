"""`striate serve` against a plain FastAPI server and `mlflow models serve`, on real JPEGs from four connections.

MLflow takes tensors, not files, so it is sent the same photos decoded, as JSON prepared beforehand.
usage: python benchmarks/serving.py MODEL_FOLDER FOLDER_OF_JPEGS [SECONDS]
MODEL_FOLDER holds the model.onnx that a run names.
"""

import http.client
import io
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

CONNECTIONS, PORT = 4, 8731


def plain_server(path):
    import onnxruntime
    import uvicorn
    from fastapi import Body, FastAPI

    app, session = FastAPI(), onnxruntime.InferenceSession(path)

    @app.post("/predict")
    def predict(data: bytes = Body(media_type="image/jpeg")):
        pixels = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))[None]
        return {"label": int(session.run(None, {"image": pixels})[0].argmax())}

    uvicorn.run(app, port=PORT, log_level="error")


def load(path, bodies, kind, seconds):
    def client(first):
        connection, times = http.client.HTTPConnection("127.0.0.1", PORT), []
        for body in itertools.islice(itertools.cycle(bodies), first, 100_000):
            started = time.perf_counter()
            connection.request("POST", path, body, {"Content-Type": kind})
            answer = connection.getresponse()
            assert answer.read() and answer.status == 200
            times.append(time.perf_counter() - started)
            if time.perf_counter() > deadline:
                break
        return times

    deadline = (begun := time.perf_counter()) + seconds
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        times = np.concatenate(list(pool.map(client, range(CONNECTIONS))))
    return len(times) / (time.perf_counter() - begun), *(1000 * np.quantile(times, [0.5, 0.99]))


def main(folder, photos, seconds="10"):
    files = [path.read_bytes() for path in sorted(Path(photos).rglob("*.jpg"))[::7][:24]]
    tensors = [
        json.dumps({"inputs": np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))[None].tolist()}) for file in files
    ]
    model = Path(folder, "model.onnx")
    in_float = next(Path(folder).glob("model.float32.onnx"), model)
    servers = {
        "striate serve": (["-m", "striate.pipeline", "serve", model, "--port", PORT], "/predict", files, "image/jpeg"),
        "plain FastAPI, float32": ([__file__, "--plain", in_float], "/predict", files, "image/jpeg"),
        "mlflow models serve": (
            ["-m", "mlflow", "models", "serve", "-m", folder, "-p", PORT, "--env-manager", "local"],
            "/invocations",
            tensors,
            "application/json",
        ),
    }
    quiet = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "ORT_DISABLE_TELEMETRY": "1",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    for name, (words, *request) in servers.items():
        output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        server = subprocess.Popen(
            [sys.executable, *map(str, words)], env=os.environ | quiet, start_new_session=True, **output
        )
        try:
            for _ in range(120):
                try:
                    load(*request, 0.5)
                    break
                except ConnectionError:
                    time.sleep(0.5)
            print("{}: {:.1f} requests/s, p50 {:.0f} ms, p99 {:.0f} ms".format(name, *load(*request, float(seconds))))
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()


if sys.argv[1] == "--plain":
    plain_server(sys.argv[2])
else:
    main(*sys.argv[1:])
