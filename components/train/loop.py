"""The training loop. It serves every task, on one device or many."""

import contextlib
import functools
import json
import math
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from striate.components.core.files import some
from striate.components.core.observer import Observer
from striate.components.data.records import Entry
from striate.components.tasks.learner import Arrays, Tensors
from striate.components.train import inputs, weights
from striate.components.train.checkpoint import Checkpoints, Progress
from striate.components.train.optimiser import TIMED_STEPS, hold_steps, learning_rate
from striate.components.train.train_step import TrainStep
from striate.configs.errors import Diverged, StriateError

CURVE_POINTS = 100
VALIDATION_SHARE = 0.08  # of `train.minutes`
GPU_READ_STEPS = 10  # reading a loss makes the host wait for the device, so it is not done every step


class Loop:
    def __init__(
        self,
        train_step: TrainStep,
        examples: inputs.Inputs,
        train: list[Entry],
        val: list[Entry],
        folder: Path,
        observer: Observer,
        name_of: Callable[[str], str],
        started: float,
    ) -> None:
        """`started` is when the clock of `train.minutes` began, by `time.monotonic`."""
        self.examples = examples
        self.train_step = train_step
        self.devices = train_step.devices
        self.settings = train_step.settings
        self.observer = observer
        self.name_of = name_of
        self.order = inputs.Order(train, train_step.learner.setup.seed)
        self.checkpoints = Checkpoints(folder, train_step.optimiser.weights | train_step.optimiser.state)
        self.progress = Progress()
        self.best = Arrays()
        self._started = started
        self._saved = time.monotonic()
        self._unread: list[Tensors] = []
        self.waited = 0.0  # for input
        self._val = val[: self.settings.val_examples]

    @functools.cached_property
    def _val_batches(self) -> Any:
        """Made at first use, since cached features are looked up by the weights that `_begin` loads."""
        size = self.settings.batch_size * self.devices.replicas
        return self.devices.batches(lambda part: self.examples.eval_dataset(self._val, size, part), size)

    def run(self, initialise: Callable[[], None]) -> None:
        """Leaves the best weights in `best`. `initialise` is called on the chief, unless there is a checkpoint."""
        self._begin(initialise)
        if self.progress.total != 0:
            self._train()
        self.progress.seconds = time.monotonic() - self._started

    def _train(self) -> None:
        progress = self.progress
        train_step = self.train_step
        timings: list[float] = []
        first_step = progress.step
        size = train_step.global_batch
        batches = iter(
            self.devices.batches(lambda part: self.examples.train_dataset(self.order, first_step, size, part), size)
        )
        with _termination() as is_terminated:
            while progress.step != progress.total and progress.since_best != self.settings.patience:
                before = time.monotonic()
                batch = next(batches)
                self.waited += time.monotonic() - before
                rate = learning_rate(self.settings, progress.step, progress.total, train_step.batches)
                step = tf.constant(progress.step, tf.int64)
                stop = tf.constant(is_terminated.is_set())
                self._unread.append(train_step.update(batch, step, tf.constant(rate), stop))
                progress.step += 1
                if (
                    self.devices.on_gpu
                    and progress.total
                    and progress.step % GPU_READ_STEPS
                    and not self._validation_is_due()
                ):
                    continue
                must_stop = self._read_losses(rate)
                if progress.total is None:
                    timings.append(time.monotonic() - before)
                    self._plan(timings)
                if self._validation_is_due():
                    self._validate()
                if must_stop or time.monotonic() - self._saved >= self.settings.checkpoint_seconds:
                    self._save()
                if must_stop:
                    raise StriateError(
                        f"Stopped by a signal at step {progress.step}.", "The same command resumes there."
                    )

    def _begin(self, initialise: Callable[[], None]) -> None:
        if self.devices.is_chief:
            if restored := self.checkpoints.restore():
                self.progress, self.best = restored
                self.observer.note(f"Resuming from step {self.progress.step}.")
            else:
                initialise()
                self.train_step.optimiser.start_averages()
                total = self.settings.steps or (None if self.settings.minutes else self._steps_of_epochs())
                total = total if self.train_step.learner.needs_updates else 0
                self.progress = Progress(total=total, validations=self.settings.validations)
                self.progress.seconds = time.monotonic() - self._started
                if total != 0:
                    self._save()
        if self.devices.has_workers:
            self.devices.copy_from_chief(list(self.checkpoints.variables.values()))
            self.progress = Progress(**json.loads(self.devices.broadcast_text(json.dumps(asdict(self.progress)))))
        self._started = time.monotonic() - self.progress.seconds
        if self.progress.best_score is None:
            self._validate()  # loaded weights may already be the best; and planning needs to know the cost
            if self.progress.total != 0:
                self.train_step.learner.before_updates()

    def _steps_of_epochs(self) -> int:
        steps = math.ceil((self.settings.epochs or 1) * len(self.order.entries) / self.train_step.global_batch)
        return max(steps, self.settings.min_steps or 1)

    def _plan(self, timings: list[float]) -> None:
        """Converts `train.minutes` to steps from the step times so far. Until now, the rate did not need the total."""
        progress = self.progress
        budget = 60 * (self.settings.minutes or 0)
        spent = self.devices.broadcast(time.monotonic() - self._started)
        timed = self.devices.broadcast(sum(timings[1:]))
        has_enough_timings = len(timings) >= TIMED_STEPS and timed > 0.1 * budget
        if not (has_enough_timings or spent >= budget or progress.step >= hold_steps(self.settings)):
            return
        # The first step is mostly tracing.
        step_seconds = self.devices.broadcast(statistics.median(timings[len(timings) // 2 :]))
        validation = self.devices.broadcast(progress.validation_seconds)
        progress.validations = int(np.clip(VALIDATION_SHARE * budget / validation, 1, self.settings.validations))
        progress.total = progress.step + max(
            0, int((budget - spent - progress.validations * validation) / step_seconds)
        )
        self._save()

    def _read_losses(self, rate: float) -> bool:
        """Checks and records the losses since the last call. Returns whether any worker was told to stop."""
        progress = self.progress
        must_stop = False
        for step, result in enumerate(self._unread, progress.step - len(self._unread)):
            losses = {name: values.numpy() for name, values in result.items()}
            if losses.pop("stop"):
                must_stop = True
            is_usable = losses.pop("is_usable")
            total = np.sum(list(losses.values()), axis=0)
            if not is_usable or not np.isfinite(total).all():
                raise self._not_finite(step, total)
            parts = {f"loss_{name}": float(values.mean()) for name, values in losses.items()} if len(losses) > 1 else {}
            progress.recent.append({"loss": float(total.mean()), **parts})
        self._unread.clear()
        self.observer.progress(progress.step, progress.total or 0, f"loss {progress.recent[-1]['loss']:.3f}")
        if len(progress.recent) >= (progress.total or 0) // CURVE_POINTS or self._validation_is_due():
            means = {name: statistics.fmean(row[name] for row in progress.recent) for name in progress.recent[0]}
            progress.history.append({"step": progress.step, "learning_rate": rate, **means})
            self.observer.curves(progress.history)
            progress.recent.clear()
        return must_stop

    def _not_finite(self, step: int, losses: np.ndarray) -> StriateError:
        slots = np.flatnonzero(~np.isfinite(losses)).tolist() or range(len(losses))
        names = [self.name_of(self.order[step * len(losses) + slot].id) for slot in slots]
        return Diverged(
            f"The loss or its gradient is not finite at step {step + 1}, on {some(names, 5)}.",
            "Lower train.learning_rate, or look at those images and their labels.",
        )

    def _validation_is_due(self) -> bool:
        step = self.progress.step
        total = self.progress.total
        count = self.progress.validations
        return total is not None and step * count // total > (step - 1) * count // total

    def _validate(self) -> None:
        progress = self.progress
        optimiser = self.train_step.optimiser
        live = weights.snapshot({name: optimiser.weights[name] for name in optimiser.averages})
        weights.assign(optimiser.weights, weights.snapshot(optimiser.averages))
        if progress.best_score is None:
            self.train_step.evaluate([next(iter(self._val_batches))])  # traces first, to keep tracing out of the timing
        before = time.monotonic()
        metrics = self.train_step.learner.validation_metrics(self.train_step.evaluate(self._val_batches))
        progress.validation_seconds = time.monotonic() - before
        progress.history.append({"step": progress.step, **{f"val_{name}": value for name, value in metrics.items()}})
        self.observer.curves(progress.history)
        best_score = -math.inf if progress.best_score is None else progress.best_score
        progress.since_best = 0 if metrics["score"] > best_score else progress.since_best + 1
        if progress.best_score is None or metrics["score"] >= best_score:  # a tie goes to the later weights
            progress.best_score = metrics["score"]
            progress.best_step = progress.step
            self.best = weights.snapshot(optimiser.weights)
        weights.assign(optimiser.weights, live)

    def _save(self) -> None:
        if self.devices.is_chief:
            self.progress.seconds = time.monotonic() - self._started
            self.observer.checkpoint(self.checkpoints.save(self.progress, self.best))
        self._saved = time.monotonic()


@contextlib.contextmanager
def _termination() -> Iterator[threading.Event]:
    """Turns SIGTERM into an event, so that the current step finishes and is checkpointed."""
    received = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
