"""Striate's training step against plain Keras `fit` in float32, and PyTorch's: batch 32, 128 px, 10 classes."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

BATCH, SIDE, CLASSES, STEPS = 32, 128, 10, 3
PIXELS = np.random.default_rng(0).integers(0, 256, (BATCH, SIDE, SIDE, 3), np.uint8)
LABELS = np.arange(BATCH) % CLASSES
KERAS, TORCH = "plain Keras fit", "PyTorch"
SETTINGS = {
    "Striate, every layer and batch statistics learning": ["model.frozen_stages=0", "model.batch_norm=train"],
    "Striate, frozen as the recipe fine-tunes": [],
}


def plain(network):
    import keras

    def unit(x, width, size, stride=1):
        return keras.layers.BatchNormalization()(keras.layers.Conv2D(width, size, stride, "same", use_bias=False)(x))

    image, relu = keras.Input((SIDE, SIDE, 3)), keras.ops.relu
    x = keras.layers.MaxPool2D(3, 2, "same")(relu(unit(image / 255, 64, 7, 2)))
    for stage, count in enumerate((2, 2, 2, 2) if network == "resnet18" else (3, 4, 6, 3)):
        for block in range(count):
            width, stride = 64 << stage, 2 if stage and not block else 1
            if network == "resnet18":
                body = unit(relu(unit(x, width, 3, stride)), width, 3)
            else:
                body = unit(relu(unit(relu(unit(x, width, 1)), width, 3, stride)), 4 * width, 1)
            x = relu(body + (x if x.shape == body.shape else unit(x, body.shape[3], 1, stride)))
    model = keras.Model(image, keras.layers.Dense(CLASSES)(keras.layers.GlobalAveragePooling2D()(x)))
    model.compile(keras.optimizers.AdamW(1e-5), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return lambda steps: model.fit(np.tile(PIXELS, (steps, 1, 1, 1)), np.tile(LABELS, steps), BATCH, verbose=0)


def striate(network, overrides):
    import striate.components  # noqa: F401, I001 (before TensorFlow)
    import tensorflow as tf

    from striate.components.tasks.learner import Setup
    from striate.components.train.build import build_learner
    from striate.components.train.devices import Devices
    from striate.components.train.train_step import TrainStep
    from striate.configs.loader import load_config

    config = load_config("classify", [f"model.backbone={network}", f"train.batch_size={BATCH}", *overrides])
    sections = {name: getattr(config, name) for name in ("task", "seed", "model", "augment", "train")}
    setup = Setup(classes=[*map(str, range(CLASSES))], image_size=SIDE, **sections)
    devices = Devices(config.train, config.model.backbone)
    train_step = TrainStep(build_learner(setup, LABELS.tolist(), devices.policy), devices)
    batch = {"image": tf.constant(PIXELS), "label": tf.constant(LABELS), "slot": tf.range(BATCH, dtype=tf.int64)}
    rest = tf.constant(0, tf.int64), tf.constant(1e-5), tf.constant(False)
    return lambda steps: [train_step.update(batch, *rest)["class"].numpy() for _ in range(steps)]


def rate(network, way):
    """Each in a process of its own, so that plain Keras has TensorFlow's defaults."""
    torch = [ARGS.peer_python, Path(__file__).parent / "peers/step.py", network, BATCH, SIDE, STEPS]
    command = torch if way == TORCH else [sys.executable, __file__, "--peer-python", "", "--only", network, way]
    return float(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peer-python", required=True)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
ARGS = parser.parse_args()
if ARGS.only:
    network, way = ARGS.only
    train = plain(network) if way == KERAS else striate(network, SETTINGS[way])
    train(2)
    started = time.perf_counter()
    train(STEPS)
    print(BATCH * STEPS / (time.perf_counter() - started))
for network in () if ARGS.only else ("resnet18", "resnet50"):
    rounds = [{way: rate(network, way) for way in (KERAS, TORCH, *SETTINGS)} for _ in range(ARGS.rounds)]
    for way in rounds[0]:
        line = f"{network}, {way}: {statistics.median(rates[way] for rates in rounds):.1f} images/s"
        for other in (KERAS, TORCH) if way in SETTINGS else ():
            ratios = [rates[way] / rates[other] for rates in rounds]
            line += f"; {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) x {other}"
        print(line, flush=True)
