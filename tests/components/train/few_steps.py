"""Run by test_distribution.py: three updates of each task on a global batch of four, however it is divided."""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from striate.components.core.artifact import Artifact
from striate.components.data import records
from striate.components.preprocess.result import PreprocessResult
from striate.components.train import inputs, weights
from striate.components.train.build import build_learner, setup_for
from striate.components.train.devices import Devices
from striate.components.train.train_step import TrainStep
from striate.configs.loader import load_config

jobs, out, overrides = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2], sys.argv[3:]
overrides += [
    "model.backbone=lenet5",
    "model.weights=none",
    "train.optimizer=sgd",
    "train.precision=float32",
    "train.clip_norm=1",
]
if "train.strategy=mirrored" in overrides:
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
devices = Devices(load_config("classify", overrides).train, "lenet5")
results = {}
for recipe, (folder, result) in jobs.items():
    config = load_config(recipe, overrides)
    shards = Artifact(Path(folder), "", PreprocessResult.model_validate(result))
    order = inputs.Order(records.entries(shards, "train"), 0)
    with devices.strategy.scope():
        setup = setup_for(config, shards.result)
        learner = build_learner(setup, [entry.summary for entry in order.entries], replicas=devices.replicas)
    train_step, start = TrainStep(learner, devices), weights.snapshot(weights.named_weights(learner.model))
    assert train_step.global_batch == 4
    batches = devices.batches(
        lambda part, learner=learner, order=order: inputs.Inputs(learner).train_dataset(order, 0, 4, part), 4
    )
    for step, batch in zip(range(3), batches, strict=False):
        train_step.update(batch, tf.constant(step, tf.int64), tf.constant(0.01), tf.constant(False))
    for name, value in weights.snapshot(weights.named_weights(learner.model)).items():
        results |= {f"{recipe}/{name}": value, f"{recipe}/{name}/change": value - start[name]}
np.savez(out, **results)
