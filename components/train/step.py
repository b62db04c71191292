"""The train step: from shards to the weights that validated best."""

import itertools
import re
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from striate.components.core import version_files
from striate.components.core.observer import SILENT, Observer
from striate.components.core.sampling import stratified_sample
from striate.components.data import images
from striate.components.data import records as shards
from striate.components.features.source import feature_source
from striate.components.features.store import FeatureStore
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.tasks.learner import FEATURES, WARM_START_EXAMPLES, Setup, Tensors
from striate.components.train import inputs, weights
from striate.components.train.build import build_learner, require_pretrained_weights
from striate.components.train.devices import Devices
from striate.components.train.loop import Loop
from striate.components.train.result import SAMPLES, TrainResult
from striate.components.train.train_step import TrainStep
from striate.configs.errors import StriateError

SAMPLE_COUNT = 12
CALIBRATION_IMAGES = 64
RATE_SECONDS = 0.3
STARVED_SHARE = 0.2  # of the training time
WARM_START_SHARE = 0.6  # of `train.minutes`


def train(
    setup: Setup,
    records: PreprocessArtifact,
    out: Path,
    weights_file: Path | None = None,
    observer: Observer = SILENT,
    name_of: Callable[[str], str] = str,
    excluded_val_ids: Collection[str] = (),
    store: FeatureStore | None = None,
    spent: float = 0.0,
) -> TrainResult | None:
    """Resumes from a checkpoint in `out`, if there is one. Returns None on a worker other than the chief.

    `name_of` turns an example's id into its file's name. `excluded_val_ids` are the validation examples that
    the starting weights were trained on. `spent` is the seconds of `train.minutes` that the features step has used.
    """
    started = time.monotonic() - spent
    model = setup.model
    devices = Devices(setup.train, model.backbone)
    if model.weights == "imagenet" and devices.is_chief and not weights_file:
        weights_file = weights.published_file(model.backbone)
    entries = shards.entries(records, "train")
    with devices.strategy.scope():
        learner = build_learner(setup, [entry.summary for entry in entries], devices.policy, devices.replicas)
    require_pretrained_weights(learner)
    observer.note(f"Training {model.backbone} on {devices.describe()}.")
    train_step = TrainStep(learner, devices)
    examples = inputs.Inputs(learner, feature_source(learner, store or FeatureStore(out), devices.precision))
    validation = [entry for entry in shards.entries(records, "val") if entry.id not in excluded_val_ids]
    loop = Loop(train_step, examples, entries, validation, out, observer, name_of, started)

    def initialise() -> None:
        if not setup.is_pretrained:
            learner.backbone.adapt(setup.colour.mean, setup.colour.stddev.clip(0.01))
        has_head = weights_file is not None and weights.load(learner, weights_file)
        if not (has_head and learner.needs_updates):
            learner.warm_start(_warm_up_batches(examples, entries, started, observer))

    try:
        loop.run(initialise)
    except tf.errors.OpError as error:
        raise _user_error(error, devices) from None
    if not devices.is_chief:
        return None
    variables = weights.named_weights(learner.model)
    weights.assign(variables, loop.best)
    stored = (shards.stored_views(entry, ["image"])[0] for entry in entries[:CALIBRATION_IMAGES])
    learner.calibrate(np.asarray(images.decode(data).image) for data in stored)
    weights.save(out / version_files.WEIGHTS, weights.snapshot(variables), learner.setup)
    input_rate = _sample_inputs(examples, loop.order, out) if loop.progress.step else None
    loop.checkpoints.remove()
    progress = loop.progress
    if input_rate and devices.on_gpu and loop.waited > STARVED_SHARE * progress.seconds:
        observer.note(
            f"The GPU waited for input for {loop.waited:.0f} of {progress.seconds:.0f} s: the CPUs give only "
            f"{input_rate:.0f} examples a second. Use more cores, or lower data.image_size."
        )
    seen = progress.step * train_step.global_batch
    return TrainResult(
        weights=version_files.weights_digest(out),
        seconds=progress.seconds,
        history=progress.history,
        steps=progress.step,
        planned_steps=progress.total or 0,
        best_step=progress.best_step,
        epochs=seen / len(entries),
        devices=devices.describe(),
        input_wait_seconds=loop.waited,
        input_rate=input_rate,
        training_rate=seen / progress.seconds,
    )


def _sample_inputs(examples: inputs.Inputs, order: inputs.Order, out: Path) -> float:
    """Saves the first examples, and returns the input pipeline's standalone throughput in examples a second."""
    dataset = examples.train_dataset(order, 0, SAMPLE_COUNT, range(SAMPLE_COUNT), with_pixels=True)
    batches = dataset.batch(SAMPLE_COUNT).as_numpy_iterator()
    first = next(batches)
    count = 0
    started = time.monotonic()
    while (seconds := time.monotonic() - started) < RATE_SECONDS:
        count += len(next(batches)["slot"])
    np.savez(out / SAMPLES, **{name: values for name, values in first.items() if not name.startswith(FEATURES)})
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


def _warm_up_batches(
    examples: inputs.Inputs, entries: list[shards.Entry], started: float, observer: Observer
) -> Iterator[Tensors]:
    """Training examples without augmentation: all that are cached, and others for as long as `train.minutes` allows."""
    settings = examples.learner.setup.train
    entries = stratified_sample(entries, WARM_START_EXAMPLES, lambda entry: entry.stratum)
    size = settings.batch_size
    at_least = len({entry.stratum for entry in entries})
    names = None
    if source := examples.source:
        names = source.backbone.cached_names(head_only=True)
        cached = itertools.takewhile(lambda entry: source.is_stored(source.eval_view(entry), names), entries)
        at_least = max(at_least, len(list(cached)))
    deadline = started + WARM_START_SHARE * 60 * (settings.minutes or np.inf)
    batches = examples.eval_dataset(entries, size, range(size), names).batch(size, True).prefetch(2)
    for done, batch in enumerate(batches, 1):
        yield batch
        observer.progress(min(done * size, len(entries)), len(entries), "head warm-up")
        if time.monotonic() > deadline and done * size >= at_least:
            return
