"""Times every verb and interface, with its peak memory, on generated data at the edges of size. Linux only.

Models train for five steps, so they are poor, and Mask R-CNN has the most objects to outline.
usage: python benchmarks/sizes.py [--out DIR] [CASE ...]
"""

import argparse
import contextlib
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

STRIATE, HUGE = [sys.executable, "-m", "striate.pipeline"], (4000, 3000)
IN_PYTHON = """
import sys, time
from striate.pipeline import predict
list(predict(*sys.argv[1:]))
started = time.perf_counter()
list(predict(*sys.argv[1:]))
print(time.perf_counter() - started)
"""


def texture(random, size, base=0):
    spots = (base + random.normal(128, 30, (12, 12, 3))).clip(0, 255).astype(np.uint8)
    return Image.fromarray(spots).resize(size, Image.Resampling.BILINEAR)


def class_folders(root, classes, count, size):
    random = np.random.default_rng(0)
    for label in range(classes):
        (root / f"c{label}").mkdir(parents=True)
        base = random.normal(0, 30, (12, 12, 3))
        for number in range(count):
            texture(random, size, base).save(root / f"c{label}/{number}.jpg", quality=90)


def outlined(root, count, size):
    random, coco = np.random.default_rng(0), {"images": [], "annotations": []}
    root.mkdir(parents=True)
    for number in range(count):
        image = texture(random, size)
        for kind, colour in enumerate(("red", "blue"), 1):
            centre = random.uniform(0.3, 0.7, 2) * size
            corners = (centre + np.array([[-1, -1], [1, -1], [0, 1]]) * random.uniform(0.1, 0.3) * size[1]).ravel()
            ImageDraw.Draw(image).polygon(corners.tolist(), colour)
            found = {"id": 2 * number + kind, "image_id": number, "category_id": kind}
            coco["annotations"].append(found | {"segmentation": [corners.tolist()]})
        image.save(root / f"{number}.jpg", quality=90)
        coco["images"].append({"id": number, "file_name": f"{number}.jpg", "width": size[0], "height": size[1]})
    (root / "labels.json").write_text(
        json.dumps(coco | {"categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]})
    )


def tagged(root, labels, count, size):
    class_folders(root, 1, count, size)
    random = np.random.default_rng(0)
    lists = [";".join(f"t{label}" for label in random.choice(labels, 2)) for _ in range(count)]
    (root / "labels.csv").write_text("path,labels\n" + "".join(f"c0/{n}.jpg,{tags}\n" for n, tags in enumerate(lists)))


def pairs(root, count):
    from striate.components.data.samples import stereo_scenes

    stereo_scenes.write(root, count)


# The recipe and its settings, then what writes the data.
CASES = {
    "classify-32px": (["classify", "data.image_size=32"], class_folders, 2, 20, (32, 32)),
    "classify-1000-classes": (["classify", "data.image_size=32"], class_folders, 1000, 6, (32, 32)),
    "classify-12mp": (["classify"], class_folders, 2, 20, HUGE),
    "segment-32px": (["segment"], outlined, 40, (32, 32)),
    "segment-12mp": (["segment"], outlined, 40, HUGE),
    "instances-32px": (["instances"], outlined, 40, (32, 32)),
    "instances-12mp": (["instances"], outlined, 40, HUGE),
    "autoencode-12mp": (["autoencode"], class_folders, 1, 40, HUGE),
    "multilabel-1000-labels": (["multilabel", "data.image_size=32"], tagged, 1000, 6000, (32, 32)),
    "anomaly-32px": (["anomaly"], class_folders, 1, 40, (32, 32)),
    "anomaly-12mp": (["anomaly"], class_folders, 1, 40, HUGE),
    "stereo-128px": (["stereo"], pairs, 40),
}


def finished(title, process, seconds):
    """Waits for the process, and prints a time beside its peak memory."""
    _, status, usage = os.wait4(process.pid, 0)
    if title != "serve, a request" and os.waitstatus_to_exitcode(status) not in (0, 3):  # 3 is the gate's refusal
        sys.exit(f"{process.args} failed")
    print(f"  {title}: {seconds():.3g} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True)


def timed(title, *words):
    started = time.perf_counter()
    process = subprocess.Popen([*STRIATE, *words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    printed = process.stdout.read()
    finished(title, process, lambda: time.perf_counter() - started)
    return printed


def served(model, views):
    server = subprocess.Popen([*STRIATE, "serve", model, "--port", "0"], stderr=subprocess.PIPE, text=True)
    try:
        client = http.client.HTTPConnection("127.0.0.1", int(server.stderr.readline().rpartition(":")[2]))
        boundary, body, times = uuid.uuid4().hex, b"", []
        for name, path in zip(("left", "right"), views, strict=False):
            head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"; filename="{name}"\r\n\r\n'
            body += head.encode() + Path(path).read_bytes() + b"\r\n"
        for _ in range(5):
            started, kind = time.perf_counter(), f"multipart/form-data; boundary={boundary}"
            client.request("POST", "/predict", body + f"--{boundary}--\r\n".encode(), {"Content-Type": kind})
            assert "version" in json.load(client.getresponse())
            times.append(time.perf_counter() - started)
    finally:
        os.kill(server.pid, 9)
    finished("serve, a request", server, lambda: statistics.median(times))


def measure(settings):
    settings = [*settings, "data.path=data", "train.steps=5", "train.validations=1"]
    if size := {"classify": 224, "multilabel": 224, "segment": 224, "instances": 320}.get(settings[0]):
        settings[1:1] = ["model.backbone=mobilenet_v3", f"data.image_size={size}"]
    result = json.loads(timed("run", "run", *settings, "--json"))
    print("    " + ", ".join("{name} {seconds:.1f}".format(**step) for step in result["steps"]))
    model, version = result["onnx"], f"{result['name']}/1"
    row = json.loads(Path(model).with_name("test_results.json").read_text())[0]
    views = row.get("views", [row["file"]])
    timed("run, unchanged", "run", *settings)
    timed("check", "check", *settings, *["--no-embeddings"] * (settings[0] != "classify"))
    timed("predict, one", "predict", model, *views)
    timed("predict, all", "predict", model, "data")
    script = subprocess.Popen([sys.executable, "-c", IN_PYTHON, model, *views], stdout=subprocess.PIPE)
    finished("predict in Python, one again", script, lambda: float(script.stdout.read()))
    served(model, views)
    if settings[0] == "classify":
        for title in ("predict, one by name", "predict, one by name again"):
            timed(title, "predict", version, *views)
        timed("compare", "compare", version, version)
    if settings[0] in ("classify", "autoencode"):
        timed("embed, all", "embed", model, "data")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
parser.add_argument("--out", type=Path, help="keep the data and workspaces here")
ARGS = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    for name in ARGS.cases or CASES:
        print(name, flush=True)
        settings, write, *sizes = CASES[name]
        write((folder := Path(ARGS.out or scratch, name).absolute()) / "data", *sizes)
        with contextlib.chdir(folder):
            measure(settings)
