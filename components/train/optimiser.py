"""Weight updates, on TensorFlow's fused kernels.

Keras's optimisers are not used. They have no per-variable learning rate, make several passes over memory where one
is enough, decouple SGD's weight decay, and under a strategy clip and check for overflow before the all-reduce.
"""

import math

import tensorflow as tf

from striate.configs.schema import Train
from striate.models.layers.variables import assign_here

BETA2 = 0.999
EPSILON = 1e-8
FIRST_LOSS_SCALE = 2.0**12
GROWTH_STEPS = 1000
TIMED_STEPS = 6  # the rate never decays this early, so `train.minutes` can time steps before the total is needed


def hold_steps(settings: Train) -> int:
    """The steps whose rate does not depend on the length of the run."""
    return max(settings.warmup_steps, TIMED_STEPS)


def learning_rate(settings: Train, step: int, total: int | None, batches: int) -> float:
    """The rate of the update numbered `step` from 0, when an update sums `batches` batches."""
    scaling = 1 if settings.rate_scaling == "none" else batches if settings.optimizer == "sgd" else math.sqrt(batches)
    hold = hold_steps(settings)
    progress = (step - hold) / (total - hold) if total and step > hold else 0.0
    if progress >= 8 / 9:
        step_decays = 2
    elif progress >= 2 / 3:
        step_decays = 1
    else:
        step_decays = 0
    decay = {
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "linear": 1 - progress,
        "step": 0.1**step_decays,
        "constant": 1.0,
    }[settings.schedule]
    return settings.learning_rate * scaling * min(1, (step + 1) / max(1, settings.warmup_steps)) * decay


class Optimiser:
    """Create it in the strategy's scope. `rates` gives each trained variable's multiple of the learning rate."""

    def __init__(
        self, settings: Train, weights: dict[str, tf.Variable], rates: dict[str, float], scale_loss: bool
    ) -> None:
        self.settings = settings
        self.weights = weights
        self.rates = rates
        self.trained = [weights[name] for name in rates]
        self.state: dict[str, tf.Variable] = {}
        for name in rates:
            for slot in ("first", "second") if settings.optimizer == "adamw" else ("first",):
                self.state[f"{slot}/{name}"] = tf.Variable(tf.zeros(weights[name].shape), trainable=False)
        moving = [name for name in weights if name in rates or ".running_" in name] if settings.ema else []
        self.averages = {name: tf.Variable(tf.zeros(weights[name].shape), trainable=False) for name in moving}
        self.state |= {f"average/{name}": average for name, average in self.averages.items()}
        self.loss_scale = tf.Variable(FIRST_LOSS_SCALE, trainable=False) if scale_loss else None
        if self.loss_scale is not None:
            self.state["loss_scale"] = self.loss_scale

    def start_averages(self) -> None:
        for name, average in self.averages.items():
            average.assign(self.weights[name])

    def apply(self, gradients: list[tf.Tensor], rate: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """Updates this replica from all-reduced gradients. Returns false if training has diverged."""
        if self.loss_scale is not None:
            gradients = [gradient / self.loss_scale for gradient in gradients]
        gradients = [self._regularise(*pair) for pair in zip(gradients, self.trained, strict=True)]
        norm = tf.linalg.global_norm(gradients)
        if self.settings.clip_norm:
            shrink = self.settings.clip_norm / tf.maximum(norm, self.settings.clip_norm)
            gradients = [gradient * shrink for gradient in gradients]
        count = tf.cast(step + 1, tf.float32)
        is_finite = tf.math.is_finite(norm)
        if self.loss_scale is None:
            self._update(gradients, rate, count)
            return is_finite
        # In float16 an overflow is expected now and then: skip the update and halve the scale.
        tf.cond(is_finite, lambda: self._update(gradients, rate, count), lambda: None)
        scale = self.loss_scale * tf.where(is_finite, 2 ** (1 / GROWTH_STEPS), 0.5)
        assign_here(self.loss_scale, scale)
        return scale > 2.0**-10

    def _regularise(self, gradient: tf.Tensor, weight: tf.Variable) -> tf.Tensor:
        settings = self.settings
        if weight.shape.rank > 1:
            if linear := 2 * settings.l2 + (settings.weight_decay if settings.optimizer == "sgd" else 0):
                gradient += linear * weight
            if settings.l1:
                gradient += settings.l1 * tf.sign(weight)
        return gradient

    def _update(self, gradients: list[tf.Tensor], rate: tf.Tensor, count: tf.Tensor) -> None:
        settings = self.settings
        momentum = tf.constant(self.settings.momentum)
        rates = {multiple: rate * multiple for multiple in set(self.rates.values())}
        adam = {"beta1_power": momentum**count, "beta2_power": BETA2**count, "beta1": momentum}
        adam |= {"beta2": tf.constant(BETA2), "epsilon": tf.constant(EPSILON)}
        for (name, multiple), gradient in zip(self.rates.items(), gradients, strict=True):
            weight = self.weights[name]
            first = self.state[f"first/{name}"].handle
            shared = {"var": weight.handle, "lr": rates[multiple], "grad": gradient}
            if settings.optimizer == "sgd":
                tf.raw_ops.ResourceApplyMomentum(accum=first, momentum=momentum, **shared)
                continue
            if settings.weight_decay and weight.shape.rank > 1:
                assign_here(weight, weight * (1 - rates[multiple] * settings.weight_decay))
            tf.raw_ops.ResourceApplyAdam(m=first, v=self.state[f"second/{name}"].handle, **shared, **adam)
        # EMA warm-up, so a short run forgets its initial weights.
        share = 1 - tf.minimum(settings.ema, count / (count + 9))
        for name, average in self.averages.items():
            tf.raw_ops.ResourceApplyGradientDescent(var=average.handle, alpha=share, delta=average - self.weights[name])
