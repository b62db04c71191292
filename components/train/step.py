"""The train step: from shards to the weights that validated best."""

import re
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from striate.components.core import version_files
from striate.components.core.observer import SILENT, Observer
from striate.components.core.sampling import stratified_sample
from striate.components.data import records as shards
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.tasks.learner import WARM_START_EXAMPLES, Learner, Tensors
from striate.components.train import inputs, weights
from striate.components.train.build import build_learner, require_pretrained_weights, setup_for
from striate.components.train.devices import Devices
from striate.components.train.loop import Loop
from striate.components.train.result import SAMPLES, TrainResult
from striate.components.train.train_step import TrainStep
from striate.configs.errors import StriateError
from striate.configs.schema import Augment, Model, Train

SAMPLE_COUNT = 12
RATE_SECONDS = 0.3
STARVED_SHARE = 0.2  # of the training time
WARM_START_SHARE = 0.6  # of `train.minutes`


def train(
    model: Model,
    augment: Augment,
    settings: Train,
    seed: int,
    records: PreprocessArtifact,
    out: Path,
    weights_file: Path | None = None,
    observer: Observer = SILENT,
    name_of: Callable[[str], str] = str,
    excluded_val_ids: Collection[str] = (),
) -> TrainResult | None:
    """Resumes from a checkpoint in `out`, if there is one. Returns None on a worker other than the chief.

    `name_of` turns an example's id into its file's name. `excluded_val_ids` are the validation examples that
    the starting weights were trained on.
    """
    devices = Devices(settings)
    if model.weights == "imagenet" and devices.is_chief:
        weights_file = weights.published_file(model.backbone)
    entries = shards.entries(records, "train")
    setup = setup_for(model, augment, settings, seed, records.result)
    with devices.strategy.scope():
        learner = build_learner(setup, [entry.summary for entry in entries], devices.policy, devices.replicas)
    require_pretrained_weights(learner)
    observer.note(f"Training {model.backbone} on {devices.describe()}.")
    train_step = TrainStep(learner, devices)
    validation = [entry for entry in shards.entries(records, "val") if entry.id not in excluded_val_ids]
    loop = Loop(train_step, entries, validation, out, observer, name_of)

    def initialise() -> None:
        if not setup.is_pretrained:
            learner.backbone.adapt(setup.colour.mean, setup.colour.stddev.clip(0.01))
        has_head = weights_file is not None and weights.load(learner, weights_file)
        if not (has_head and train_step.optimiser.trained):
            learner.warm_start(_eval_batches(learner, entries, observer))

    try:
        loop.run(initialise)
    except tf.errors.OpError as error:
        raise _user_error(error, devices) from None
    if not devices.is_chief:
        return None
    weights.save(out / version_files.WEIGHTS, loop.best, learner.setup)
    input_rate = _sample_inputs(learner, loop.order, out)
    loop.checkpoints.remove()
    progress = loop.progress
    if devices.on_gpu and loop.waited > STARVED_SHARE * progress.seconds:
        observer.note(
            f"The GPU waited for input for {loop.waited:.0f} of {progress.seconds:.0f} s: the CPUs give only "
            f"{input_rate:.0f} examples a second. Use more cores, or lower data.image_size."
        )
    examples = progress.step * train_step.global_batch
    return TrainResult(
        weights=version_files.weights_digest(out),
        seconds=progress.seconds,
        history=progress.history,
        steps=progress.step,
        planned_steps=progress.total or 0,
        best_step=progress.best_step,
        epochs=examples / len(entries),
        devices=devices.describe(),
        input_wait_seconds=loop.waited,
        input_rate=input_rate,
        training_rate=examples / progress.seconds,
    )


def _sample_inputs(learner: Learner, order: inputs.Order, out: Path) -> float:
    """Saves the first examples, and returns the input pipeline's standalone throughput in examples a second."""
    batches = (
        inputs.train_dataset(learner, order, 0, SAMPLE_COUNT, range(SAMPLE_COUNT))
        .batch(SAMPLE_COUNT)
        .as_numpy_iterator()
    )
    first = next(batches)
    count = 0
    started = time.monotonic()
    while (seconds := time.monotonic() - started) < RATE_SECONDS:
        count += len(next(batches)["slot"])
    np.savez(out / SAMPLES, **first)
    return count / seconds


def _user_error(error: tf.errors.OpError, devices: Devices) -> Exception:
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return StriateError(
            "The device ran out of memory.", "Lower train.batch_size, and raise train.accumulate to match."
        )
    if damage := re.search(r"OSError: (.* is damaged.*)", error.message):
        return StriateError(damage[1])
    if devices.has_workers and not isinstance(error, tf.errors.InvalidArgumentError):
        return StriateError(
            f"Another worker died or stalled ({type(error).__name__}).",
            "Start the same command on every worker; training resumes from the last checkpoint.",
        )
    return error


def _eval_batches(learner: Learner, entries: list[shards.Entry], observer: Observer) -> Iterator[Tensors]:
    """Training examples without augmentation, for as long as `train.minutes` allows."""
    settings = learner.setup.train
    entries = stratified_sample(entries, WARM_START_EXAMPLES, lambda entry: entry.stratum)
    size = settings.batch_size
    strata = len({entry.stratum for entry in entries})
    deadline = time.monotonic() + WARM_START_SHARE * 60 * (settings.minutes or np.inf)
    for done, batch in enumerate(
        inputs.eval_dataset(learner, entries, size, range(size)).batch(size, True).prefetch(2), 1
    ):
        yield batch
        observer.progress(min(done * size, len(entries)), len(entries), "head warm-up")
        if time.monotonic() > deadline and done * size >= strata:
            return
