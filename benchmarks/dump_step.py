"""Writes a recipe's whole update, in bfloat16, as StableHLO. `run_dumped_step.py` times it on a GPU through JAX.

usage: python benchmarks/dump_step.py OUT.mlir RECIPE [key=value ...]
"""

import sys
from pathlib import Path

import tensorflow as tf

import striate.components  # noqa: F401 (before TensorFlow)
from striate.components import records
from striate.components.train import build_learner, setup_for
from striate.components.training import inputs
from striate.components.training.devices import Devices
from striate.components.training.step import Stepper
from striate.configs.loader import load_config
from striate.pipeline.result import Result
from striate.pipeline.runner import Run

config = load_config(sys.argv[2], sys.argv[3:])
(run := Run(config, Result(), until="preprocess")).execute()
entries, size = records.entries(run.steps.done["preprocess"], "train"), config.train.batch_size
setup = setup_for(config.model, config.augment, config.train, 0, run.steps.done["preprocess"], entries)
stepper = Stepper(learner := build_learner(setup, "mixed_bfloat16"), Devices(config.train))
batch = next(iter(inputs.training_examples(learner, inputs.Order(entries, 0), 0, size, range(size)).batch(size, True)))


@tf.function(jit_compile=True, autograph=False)
def update(batch, step, rate):
    gradients, losses = stepper.gradients(batch, step)
    return losses, stepper.optimiser.apply(gradients, rate, step)


compiled = update.experimental_get_compiler_ir(batch, tf.constant(0, tf.int64), tf.constant(1e-5))
Path(sys.argv[1]).write_text(compiled(stage="stablehlo"))
