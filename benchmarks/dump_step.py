"""Writes a recipe's whole update, in bfloat16, as StableHLO. `run_dumped_step.py` times it on a GPU through JAX.

OUT.npz gets its arguments, and the loss and gradient norm that TensorFlow finds for them here in float32.
usage: python benchmarks/dump_step.py OUT.mlir RECIPE [key=value ...]
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import striate.components  # noqa: F401 (before TensorFlow)
from striate.components.data import records
from striate.components.train import inputs, weights
from striate.components.train.build import build_learner, setup_for
from striate.components.train.devices import Devices
from striate.components.train.train_step import TrainStep
from striate.configs.loader import load_config
from striate.pipeline.engine.runner import Run

run = Run(load_config(sys.argv[2], sys.argv[3:]), until="preprocess")
run.execute()
config = run.steps.config
entries = records.entries(run.records, "train")
size = config.train.batch_size
setup = setup_for(config, run.records.result)
summaries = [entry.summary for entry in entries]
learners = [build_learner(setup, summaries, policy) for policy in ("float32", "mixed_bfloat16")]
for learner in learners if config.model.weights == "imagenet" else ():
    weights.load(learner, weights.published_file(config.model.backbone))
reference, train_step = (TrainStep(learner, Devices(config.train, config.model.backbone)) for learner in learners)
examples = inputs.Inputs(learners[0]).train_dataset(inputs.Order(entries, 0), 0, size, range(size))
arguments = next(iter(examples.batch(size, True))), tf.constant(0, tf.int64), tf.constant(1e-5)


def figures(train_step, batch, step):
    gradients, losses = train_step.gradients(batch, step)
    return gradients, tf.stack([tf.reduce_mean(tf.add_n(list(losses.values()))), tf.linalg.global_norm(gradients)])


@tf.function(jit_compile=True, autograph=False)
def update(batch, step, rate):
    gradients, found = figures(train_step, batch, step)
    return found, train_step.optimiser.apply(gradients, rate, step)


out = Path(sys.argv[1])
out.write_text(update.experimental_get_compiler_ir(*arguments)(stage="stablehlo"))
captured = update.get_concrete_function(*arguments).captured_inputs
state = [tf.raw_ops.ReadVariableOp(resource=x, dtype=tf.float32) if x.dtype == tf.resource else x for x in captured]
expected = tf.function(figures, autograph=False)(reference, *arguments[:2])[1]
np.savez_compressed(out.with_suffix(".npz"), *tf.nest.flatten(arguments), *state, expected=expected)
