import base64
import io
import json
import os
import re
import shutil
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton
from PIL import Image

from striate.pipeline import predict, rollback


@pytest.fixture
def server(background, free_port):
    def start(*words, env=None):
        background("striate", "serve", *words, "--port", port := free_port(), "--poll-seconds", 0.2, port=port, env=env)
        return f"127.0.0.1:{port}"

    return start


def ask(address, path, body=None, **headers):
    request = urllib.request.Request(
        f"http://{address}{path}", body, {key.replace("_", "-"): value for key, value in headers.items()}
    )
    try:
        answer = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        return answer.status, json.load(
            answer
        ) if answer.headers.get_content_type() == "application/json" else answer.read().decode()


def nearly(value):
    """Equal to JSON that differs only by rounding, as it may with the number of threads."""
    if isinstance(value, dict):
        return {key: nearly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [nearly(item) for item in value]
    return pytest.approx(value, rel=1e-3, abs=1e-5) if isinstance(value, float) else value


def test_a_stereo_model_takes_both_views_by_name(stereo_run, pairs, server):
    address, files = server(stereo_run.onnx), {"right": pairs / "scene0/im1.png", "left": pairs / "scene0/im0.png"}
    views = {name: np.asarray(Image.open(path))[None] for name, path in files.items()}
    expected = onnxruntime.InferenceSession(stereo_run.onnx).run(None, views)[0]
    tensors = [triton.InferInput(name, x.shape, "UINT8").set_data_from_numpy(x) for name, x in views.items()]
    answer = triton.InferenceServerClient(address).infer("model", tensors)
    np.testing.assert_allclose(answer.as_numpy("disparity"), expected, atol=1e-3)
    header = '--cut\r\nContent-Disposition: form-data; name="{}"; filename="view"\r\n\r\n'
    body = b"".join(header.format(name).encode() + path.read_bytes() + b"\r\n" for name, path in files.items())
    _, found = ask(address, "/predict?draw=true", body + b"--cut--", Content_Type="multipart/form-data; boundary=cut")
    np.testing.assert_allclose(Image.open(io.BytesIO(base64.b64decode(found["disparity_pfm"]))), expected[0], atol=1e-3)
    status, refusal = ask(address, "/predict", files["left"].read_bytes())
    assert status == 400 and "left and right" in refusal["error"]


def test_an_autoencoder_is_served_with_its_threshold(autoencoder_run, server):
    image = next(autoencoder_run[1].glob("data/test/blue/*")).read_bytes()
    assert ask(server(autoencoder_run[0].onnx), "/predict?draw=true", image)[1]["summary"].startswith("ANOMALY")


def test_defects_and_lists_of_labels_are_served_as_predict_gives_them(anomaly_run, multilabel_run, server):
    for (result, root), name, key in (
        (anomaly_run, "data/test/stain/000.png", "defects"),
        (multilabel_run, "0.png", "labels"),
    ):
        (expected,) = predict(result.onnx, root / name)
        status, answer = ask(server(result.onnx), "/predict?draw=true", (root / name).read_bytes())
        assert status == 200 and expected[key] and answer[key] == expected[key]


@pytest.mark.parametrize("recipe", ["classify", "segment", "instances"])
def test_tritonclient_and_uploads_get_the_files_own_answers(recipe, colour_run, scene_runs, scenes, server):
    path = (colour_run[0] if recipe == "classify" else scene_runs(recipe)).onnx
    address, batch = server(path), np.stack([Image.open(scenes / f"{number}.png") for number in (0, 1)])
    session, client = onnxruntime.InferenceSession(path), triton.InferenceServerClient(address)
    assert client.is_server_live() and client.is_model_ready("model") and not client.is_model_ready("other")
    names = [output["name"] for output in client.get_model_metadata("model")["outputs"]]
    for is_binary in (True, False):
        tensor = triton.InferInput("image", batch.shape, "UINT8")
        tensor.set_data_from_numpy(batch, is_binary)
        answer = client.infer(
            "model",
            [tensor],
            outputs=None if is_binary else [triton.InferRequestedOutput(name, False) for name in names],
        )
        for name, expected in zip(names, session.run(names, {"image": batch}), strict=True):
            np.testing.assert_allclose(answer.as_numpy(name), expected, atol=1e-3)

    data, (expected,) = (scenes / "0.png").read_bytes(), predict(path, scenes / "0.png")
    form = b'--x\r\nContent-Disposition: form-data; name="f"; filename="a.png"\r\n\r\n' + data + b"\r\n--x--\r\n"
    code, answer = ask(address, "/predict?draw=true", form, Content_Type="multipart/form-data; boundary=x")
    assert (code, answer.pop("summary") != "") == (200, True)
    assert Image.open(io.BytesIO(base64.b64decode(answer.pop("picture").partition(",")[2]))).size == (192, 128)
    assert answer == ask(address, "/predict", data)[1]
    del expected["file"]
    assert {key: answer[key] for key in expected} == nearly(expected)


def test_bad_requests_are_refused_and_the_server_carries_on(colour_run, server):
    address, good = server(colour_run[0].onnx, "--max-bytes", 5000), (colour_run[1] / "data/red/0-0.png").read_bytes()
    for body in (b"", good[:200], b"<script>", b"P6 30000 30000 255 ", b"P6 9000 9000 255 "):
        assert ask(address, "/predict", body)[0] == 400
    assert ask(address, "/predict", bytes(5001))[0] == ask(address, "/predict", iter([bytes(3000)] * 2))[0] == 413
    tensors = [
        {"name": "image", "datatype": "UINT8", "shape": shape, "data": [300] * 3}
        for shape in ([1, 1, 1, 3], [1, 30000, 30000, 3])
    ]
    for request in ([], {}, *({"inputs": [tensor]} for tensor in tensors)):
        assert ask(address, "/v2/models/model/infer", json.dumps(request).encode())[0] == 400
    assert ask(address, "/model", Host="rebound.example")[0] == 400
    assert ask(address, "/predict", good)[1]["label"] == "red"
    assert 'striate_requests_total{code="413",version=""} 2.0' in ask(address, "/metrics")[1]


def test_a_token_guards_the_model_and_a_full_queue_answers_503(colour_run, server):
    address = server(colour_run[0].onnx, "--max-queue", 1, env={"STRIATE_TOKEN": "secret"})
    assert [ask(address, path)[0] for path in ("/model", "/metrics", "/ready")] == [401, 401, 200]
    release, token = threading.Event(), {"Authorization": "Bearer secret"}

    def slow_body():
        yield b"a"
        release.wait(60)

    with ThreadPoolExecutor() as pool:
        held = pool.submit(ask, address, "/predict", slow_body(), **token)
        wait_for(lambda: "striate_queue 1.0" in ask(address, "/metrics", **token)[1])
        assert ask(address, "/predict", b"a", **token)[0] == 503
        release.set()
        assert held.result()[0] == 400


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("requests", [150, pytest.param(10_000, marks=pytest.mark.slow)])
def test_no_request_fails_across_a_promotion_and_a_rollback(requests, project, server):
    project()
    address, image, answers = server("classify@champion"), Path("data/red/0-0.png").read_bytes(), []
    stop = threading.Event()

    def load():
        while not stop.wait(2 / requests) and len(answers) < 100_000:
            code, answer = ask(address, "/predict", image)
            answers.append((code, answer["version"]))

    def megabytes_after_a_third_from(version):
        wait_for(lambda: answers[-requests // 3 :] == [(200, version)] * -(-requests // 3))
        return float(re.search(r"\nprocess_resident_memory_bytes (.*)", ask(address, "/metrics")[1])[1]) / 1e6

    with ThreadPoolExecutor() as pool:
        running = pool.submit(load)
        try:
            first = megabytes_after_a_third_from("1")
            project("seed=1", "gate.tolerance=0.5")
            megabytes_after_a_third_from("2")
            rollback("classify")
            assert megabytes_after_a_third_from("1") < first + 20
        finally:
            stop.set()
        running.result()
    assert set(answers) == {(200, "1"), (200, "2")}


def test_the_old_model_goes_on_when_the_new_one_does_not_load(colour_run, scene_runs, tmp_path):
    from striate.pipeline.serving.slot import Slot
    from striate.pipeline.store.workspace import Workspace

    slot = Slot(shutil.copy(colour_run[0].onnx, tmp_path / "m.onnx"), Workspace(tmp_path), 1)
    os.truncate(tmp_path / "m.onnx", 999)
    slot.refresh()
    assert slot.current.version == colour_run[0].run_id
    shutil.copy(scene_runs("segment").onnx, tmp_path / "m.onnx")
    slot.refresh()
    assert slot.current.predictor.model.task == "semantic"


def test_a_sideways_photo_is_served_and_predicted_upright(scene_runs, real_data, server):
    path, folder = scene_runs("segment").onnx, real_data / "formats" / "exif"
    address, sizes = server(path), {(found["width"], found["height"]) for found in predict(path, folder)}
    for photo in folder.glob("*.jpg"):
        answer = ask(address, "/predict", photo.read_bytes())[1]
        sizes.add((answer["width"], answer["height"]))
    assert sizes == {Image.open(folder / "Portrait_1.jpg").size}
