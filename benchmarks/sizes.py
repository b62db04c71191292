"""Times every verb, with its peak memory, on generated data at the edges: tiny, huge images, and 1,000 classes.

usage: python benchmarks/sizes.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

# Classes, images of each, and their size.
CASES = {
    "2 classes, 32 px": (2, 20, (32, 32)),
    "1,000 classes, 32 px": (1000, 5, (32, 32)),
    "12 megapixels": (2, 20, (4000, 3000)),
}


def write(root, classes, count, size):
    random = np.random.default_rng(0)
    for label in range(classes):
        (root / f"c{label}").mkdir(parents=True)
        pattern = random.normal(128, 40, (4, 4, 3)).repeat(2 + size[0] // 64, 0).repeat(2 + size[0] // 64, 1)
        for number in range(count):
            own = pattern + random.normal(0, 25, (8, 8, 3)).repeat(len(pattern) // 8, 0).repeat(len(pattern) // 8, 1)
            noisy = (own + random.normal(0, 15, own.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(noisy).resize(size, Image.Resampling.BILINEAR).save(
                root / f"c{label}/{number}.jpg", quality=90
            )


def timed(title, folder, *words):
    started = time.perf_counter()
    with tempfile.TemporaryFile() as out:
        process = subprocess.Popen(
            [sys.executable, "-m", "striate.pipeline", *words], cwd=folder, stdout=out, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) in (0, 3), words
        print(f"  {title}: {time.perf_counter() - started:.2f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True)
        out.seek(0)
        return out.read()


for name, case in CASES.items():
    with tempfile.TemporaryDirectory() as folder:
        print(name)
        write(Path(folder, "data"), *case)
        settings = ["classify", "data.path=data", f"data.image_size={min(224, case[2][0])}", "train.steps=5"]
        settings.append("train.validations=1")
        result = json.loads(timed("run", folder, "run", *settings, "--json"))
        print("    " + ", ".join(f"{step['name']} {step['seconds']:.1f}" for step in result["steps"]))
        timed("run, unchanged", folder, "run", *settings)
        timed("check", folder, "check", *settings)
        timed("predict one", folder, "predict", result["onnx"], "data/c0/0.jpg")
        timed("predict all", folder, "predict", result["onnx"], "data")
        timed("embed all", folder, "embed", result["onnx"], "data")
        timed("inspect", folder, "inspect", result["onnx"])
        timed("compare", folder, "compare", "classify/1", "classify/1")
