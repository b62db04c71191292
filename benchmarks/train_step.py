"""Striate's training step against plain Keras `fit` in float32: ResNet-18, batch 32, 128 px, 10 classes.

usage: python benchmarks/train_step.py [ROUNDS]
"""

import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

BATCH, SIDE, CLASSES, STEPS = 32, 128, 10, 6
PIXELS = np.random.default_rng(0).integers(0, 256, (BATCH, SIDE, SIDE, 3), np.uint8)
LABELS = np.arange(BATCH) % CLASSES
WAYS = {
    "plain Keras fit": None,
    "Striate, every layer and batch statistics learning": ["model.frozen_stages=0", "model.batch_norm=train"],
    "Striate, every layer learning, batch norm folded": ["model.frozen_stages=0"],
    "Striate, as the recipe fine-tunes": [],
}


def plain():
    import keras

    def unit(x, width, size, stride):
        return keras.layers.BatchNormalization()(keras.layers.Conv2D(width, size, stride, "same", use_bias=False)(x))

    image = keras.Input((SIDE, SIDE, 3))
    x = keras.layers.MaxPool2D(3, 2, "same")(keras.ops.relu(unit(image / 255, 64, 7, 2)))
    for width, stride in [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]:
        body = unit(keras.ops.relu(unit(x, width, 3, stride)), width, 3, 1)
        x = keras.ops.relu(body + (unit(x, width, 1, stride) if stride > 1 else x))
    model = keras.Model(image, keras.layers.Dense(CLASSES)(keras.layers.GlobalAveragePooling2D()(x)))
    model.compile(keras.optimizers.AdamW(1e-5), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return lambda steps: model.fit(np.tile(PIXELS, (steps, 1, 1, 1)), np.tile(LABELS, steps), BATCH, verbose=0)


def striate(overrides):
    import striate.components  # noqa: F401, I001 (before TensorFlow)
    import tensorflow as tf

    from striate.components.train import build_learner
    from striate.components.training.devices import Devices
    from striate.components.training.learner import Setup
    from striate.components.training.step import Stepper
    from striate.configs.loader import load_config

    config = load_config("classify", ["model.backbone=resnet18", f"train.batch_size={BATCH}", *overrides])
    sections = {name: getattr(config, name) for name in ("task", "seed", "model", "augment", "train")}
    setup = Setup(classes=[*map(str, range(CLASSES))], image_size=SIDE, colour={}, label_encoding={}, **sections)
    stepper = Stepper(build_learner(setup, (devices := Devices(config.train)).policy), devices)
    batch = {"image": tf.constant(PIXELS), "label": tf.constant(LABELS), "slot": tf.range(BATCH, dtype=tf.int64)}
    rest = tf.constant(0, tf.int64), tf.constant(1e-5), tf.constant(False)
    return lambda steps: [stepper.update(batch, *rest)["class"].numpy() for _ in range(steps)]


if way := os.environ.get("WAY"):  # each in a process of its own, so that plain Keras has TensorFlow's defaults
    train = plain() if WAYS[way] is None else striate(WAYS[way])
    train(2)
    started = time.perf_counter()
    train(STEPS)
    print(BATCH * STEPS / (time.perf_counter() - started))
else:
    rates = {way: [] for way in WAYS}
    for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        for way, found in rates.items():
            done = subprocess.run(
                [sys.executable, __file__], env=os.environ | {"WAY": way}, capture_output=True, check=True
            )
            found.append(json.loads(done.stdout))
    for way, found in rates.items():
        ratio = statistics.median(found) / statistics.median(rates["plain Keras fit"])
        print(f"{way}: {statistics.median(found):.1f} images/s ({min(found):.1f} to {max(found):.1f}), {ratio:.2f} x")
