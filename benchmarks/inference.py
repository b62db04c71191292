"""One exported model's time for an image: from file to described result, then the network alone beside Keras.

usage: python benchmarks/inference.py MODEL_FOLDER FOLDER_OF_JPEGS
"""

import sys
import time
from pathlib import Path

import numpy as np

from striate.components.data import images
from striate.components.tasks.predictor import open_predictor

folder, paths = Path(sys.argv[1]), sorted(Path(sys.argv[2]).rglob("*.jpg"))[:100]
batches = [np.asarray(images.read(path).image)[None] for path in paths[:40]]


def report(title, work, items):
    for item in items[:3]:
        work(item)
    started = time.perf_counter()
    for item in items:
        work(item)
    print(f"{title}: {1000 * (time.perf_counter() - started) / len(items):.1f} ms")


for file in sorted(folder.glob("*.onnx")):
    predictor = open_predictor(file)
    report(
        f"{file.name}, file to result",
        lambda path, p=predictor: p.describe(p.predict(p.decode(path.read_bytes()))),
        paths,
    )
    report(f"{file.name}, pixels to outputs", predictor.model.run, batches)
    del predictor

import tensorflow as tf  # noqa: E402 (its threads would compete with onnxruntime's above)

from striate.components.export import step as export  # noqa: E402

serve = tf.function(
    export.restore_learner(folder / "weights.safetensors").serve,
    [tf.TensorSpec((None, None, None, 3), tf.uint8)],
    autograph=False,
)
# A batch of one can fall to oneDNN's reference kernel; two at a time is Keras at its best.
report("Keras in a tf.function, two images", lambda batch: serve(batch.repeat(2, 0)), batches)
