"""The train step: from shards to the weights that validated best."""

import contextlib
import re
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from striate.components import tasks
from striate.components.core import version_files
from striate.components.core.artifact import Artifact, Facts
from striate.components.core.observer import SILENT, Observer
from striate.components.data import records as shards
from striate.components.tasks.learner import WARM_START_EXAMPLES, Learner, Setup, Tensors
from striate.components.train import inputs, weights
from striate.components.train.devices import Devices
from striate.components.train.loop import Loop
from striate.components.train.train_step import TrainStep
from striate.configs.errors import StriateError
from striate.configs.schema import Augment, Model, Train

SAMPLES = 12
RATE_SECONDS = 0.3
STARVED_SHARE = 0.2  # of the training time
WARM_START_SHARE = 0.6  # of `train.minutes`


def train(
    model: Model,
    augment: Augment,
    settings: Train,
    seed: int,
    records: Artifact,
    out: Path,
    weights_file: Path | None = None,
    observer: Observer = SILENT,
    name_of: Callable[[str], str] = str,
    excluded_val_ids: Collection[str] = (),
) -> Facts:
    """Goes on from a checkpoint in `out`, if there is one. `name_of` turns an example's id into its file's name.

    `excluded_val_ids` are the validation examples that the starting weights were trained on.
    """
    devices = Devices(settings)
    if model.weights == "imagenet" and devices.is_chief:
        weights_file = weights.imagenet_file(model.backbone)
    entries = shards.entries(records, "train")
    setup = setup_for(model, augment, settings, seed, records, entries)
    with devices.strategy.scope():
        learner = build_learner(setup, devices.policy, devices.replicas)
    observer.note(f"Training {model.backbone} on {devices.describe()}.")
    train_step = TrainStep(learner, devices)
    validation = [entry for entry in shards.entries(records, "val") if entry.id not in excluded_val_ids]
    loop = Loop(train_step, entries, validation, out, observer, name_of)

    def initialise() -> None:
        if weights_file is None:
            learner.backbone.adapt(setup.colour["mean"], np.sqrt(np.diag(setup.colour["covariance"])).clip(0.01))
        if not (weights_file and weights.load(learner, weights_file) and train_step.optimiser.trained):
            learner.warm_start(_eval_batches(learner, entries, observer))

    try:
        loop.run(initialise)
    except tf.errors.OpError as error:
        raise _user_error(error, devices) from None
    if not devices.is_chief:
        return {}
    weights.save(out / version_files.WEIGHTS, loop.best, setup)
    input_rate = _sample_inputs(learner, loop.order, out)
    loop.checkpoints.remove()
    progress = loop.progress
    if devices.on_gpu and loop.waited > STARVED_SHARE * progress.seconds:
        observer.note(
            f"The GPU waited for input for {loop.waited:.0f} of {progress.seconds:.0f} s: the CPUs give only "
            f"{input_rate:.0f} examples a second. Use more cores, or lower data.image_size."
        )
    return {
        "steps": progress.step,
        "planned_steps": progress.total,
        "best_step": progress.best_step,
        "epochs": progress.step * train_step.global_batch / len(entries),
        "seconds": progress.seconds,
        "input_wait_seconds": loop.waited,
        "input_rate": input_rate,
        "training_rate": progress.step * train_step.global_batch / progress.seconds,
        "devices": devices.describe(),
        "parameters": sum(int(np.prod(weight.shape)) for weight in learner.model.weights),
        "study": setup.study,
        "history": progress.history,
    }


def _sample_inputs(learner: Learner, order: inputs.Order, out: Path) -> float:
    """Draws the first examples, and returns how many a second the input pipeline gives when nothing else runs."""
    batches = inputs.train_dataset(learner, order, 0, SAMPLES, range(SAMPLES)).batch(SAMPLES).as_numpy_iterator()
    first = next(batches)
    count = 0
    started = time.monotonic()
    while (seconds := time.monotonic() - started) < RATE_SECONDS:
        count += len(next(batches)["slot"])
    for number in range(SAMPLES):
        picture = learner.picture({name: values[number] for name, values in first.items()})
        picture.save(out / f"sample-{number:02}.jpg", quality=90)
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


def setup_for(
    model: Model, augment: Augment, settings: Train, seed: int, records: Artifact, entries: list[shards.Entry]
) -> Setup:
    known = {name: records.facts[name] for name in ("task", "classes", "image_size", "colour", "label_encoding")}
    setup = Setup(**known, seed=seed, model=model, augment=augment, train=settings)
    study = tasks.learner_type(setup.task).study([entry.summary for entry in entries], setup)
    return setup.model_copy(update={"study": study})


def build_learner(setup: Setup, policy: str = "float32", replicas: int = 1) -> Learner:
    keras.utils.set_random_seed(setup.seed)
    with _policy(policy):
        return tasks.learner_type(setup.task)(setup, replicas)


@contextlib.contextmanager
def _policy(name: str) -> Iterator[None]:
    usual = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(usual)


def _eval_batches(learner: Learner, entries: list[shards.Entry], observer: Observer) -> Iterator[Tensors]:
    """Training examples without augmentation, for as long as `train.minutes` allows."""
    settings = learner.setup.train
    entries = inputs.stratified_sample(entries, WARM_START_EXAMPLES)
    size = settings.batch_size
    kinds = len(set(map(inputs.summary_of, entries)))
    deadline = time.monotonic() + WARM_START_SHARE * 60 * (settings.minutes or np.inf)
    for done, batch in enumerate(
        inputs.eval_dataset(learner, entries, size, range(size)).batch(size, True).prefetch(2), 1
    ):
        yield batch
        observer.progress(min(done * size, len(entries)), len(entries), "head warm-up")
        if time.monotonic() > deadline and done * size >= kinds:
            return
