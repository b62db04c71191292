"""The compiled functions: one update, and one validation batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from striate.components.tasks.learner import Arrays, Learner, Noise, Tensors
from striate.components.train.devices import Devices
from striate.components.train.optimiser import Optimiser
from striate.components.train.weights import named_weights
from striate.models.layers.variables import key_of
from striate.models.network import all_layers


class TrainStep:
    def __init__(self, learner: Learner, devices: Devices) -> None:
        self.learner = learner
        self.devices = devices
        self.settings = learner.setup.train
        self.batches = devices.replicas * self.settings.accumulate
        self.global_batch = self.settings.batch_size * self.batches
        pretrained = set(named_weights(learner.backbone)) if learner.setup.is_pretrained else set()
        slower = learner.backbone.rate_multiples()
        rates = {
            name: self.settings.backbone_rate * slower.get(name, 1) if name in pretrained else learner.head_rate
            for name in map(key_of, learner.model.trainable_weights)
        }
        with devices.strategy.scope():
            self.optimiser = Optimiser(
                self.settings, named_weights(learner.model), rates, devices.precision == "float16"
            )
        # Synchronised batch norm all-reduces in the forward pass, which an XLA function for one device cannot do.
        is_synced = any(
            getattr(layer, "norm_mode", "") == "sync" and layer.trainable for layer in all_layers(learner.model)
        )
        self.gradients = self._gradients if is_synced else self._compiled(self._gradients)
        self._apply = self._compiled(self.optimiser.apply)
        self._eval_step = self._compiled(learner.eval_step) if learner.compiles_eval_step else learner.eval_step
        self.update = tf.function(self._update, autograph=False)
        self._validate = tf.function(self._distributed_eval_step, autograph=False)

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(function, jit_compile=True, autograph=False) if self.devices.xla else function

    def _update(self, batch: Any, step: tf.Tensor, rate: tf.Tensor, wants_to_stop: tf.Tensor) -> Tensors:
        """One update. Every result covers the global batch and is the same on every worker."""

        def on_replica(batch: Tensors) -> Tensors:
            size = self.settings.batch_size
            gradients: list[tf.Tensor] = []
            parts = []
            for start in range(0, size * self.settings.accumulate, size):
                with tf.control_dependencies(gradients):  # one batch's activations in memory at a time
                    part = {name: values[start : start + size] for name, values in batch.items()}
                part_gradients, losses = self.gradients(part, step)
                gradients = (
                    [old + new for old, new in zip(gradients, part_gradients, strict=True)]
                    if gradients
                    else part_gradients
                )
                parts.append(losses)
            results = {
                name: tf.scatter_nd(
                    batch["slot"][:, None], tf.concat([part[name] for part in parts], 0), [self.global_batch]
                )
                for name in parts[0]
            }
            results["stop"] = tf.cast(wants_to_stop, tf.float32)
            if self.devices.replicas > 1:
                gradients, results = tf.distribute.get_replica_context().all_reduce("SUM", (gradients, results))
            return {**results, "is_usable": self._apply(gradients, rate, step)}

        strategy = self.devices.strategy
        return strategy.experimental_local_results(strategy.run(_no_autograph(on_replica), (batch,)))[0]

    def _gradients(self, batch: Tensors, step: tf.Tensor) -> tuple[list[tf.Tensor], Tensors]:
        seed = tf.stack([tf.constant(self.learner.setup.seed, tf.int64), step])
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.optimiser.trained)
            losses = self.learner.losses(batch, Noise(seed, batch["slot"], self.global_batch))
            objective = tf.reduce_sum(tf.add_n(list(losses.values()))) / self.global_batch
            if self.optimiser.loss_scale is not None:
                objective *= self.optimiser.loss_scale
        gradients = tape.gradient(objective, self.optimiser.trained, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients], losses

    def _distributed_eval_step(self, batch: Any) -> Tensors:
        strategy = self.devices.strategy
        outputs = strategy.run(
            _no_autograph(lambda batch: {**self._eval_step(batch), "is_real": tf.cast(batch["is_real"], tf.float32)}),
            (batch,),
        )
        return {name: strategy.gather(values, 0) for name, values in outputs.items()}

    def evaluate(self, batches: Any) -> Arrays:
        """The learner's `eval_step` outputs for every real example, in order."""
        parts = [self._validate(batch) for batch in batches]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        is_real = joined.pop("is_real") > 0  # workers cannot exchange booleans
        return {name: values[is_real] for name, values in joined.items()}


_no_autograph = tf.autograph.experimental.do_not_convert  # rewriting Python control flow only makes tracing slow
