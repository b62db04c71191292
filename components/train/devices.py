"""The tf.distribute strategy and the precision that suit this machine."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from striate.components.core import hardware
from striate.components.train.cluster import Cluster
from striate.configs.errors import InputError
from striate.configs.schema import Train
from striate.models.backbones import entry_for
from striate.models.layers.variables import assign_here


class Devices:
    def __init__(self, settings: Train, backbone: str) -> None:
        gpus = tf.config.list_physical_devices("GPU")
        cluster = Cluster.from_environment(settings.strategy)
        self.is_chief = cluster is None or cluster.is_chief
        self.has_workers = bool(cluster)
        self.on_gpu = bool(gpus)
        if cluster:
            options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=settings.stall_seconds)
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        elif settings.strategy == "mirrored" or (settings.strategy == "auto" and len(gpus) > 1):
            self.strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("GPU" if gpus else "CPU"))
        else:
            self.strategy = tf.distribute.get_strategy()
        self.replicas: int = self.strategy.num_replicas_in_sync
        self.precision = precision(settings, backbone)
        self.xla = self.on_gpu if settings.xla is None else settings.xla

    @property
    def policy(self) -> str:
        return policy_for(self.precision)

    def describe(self) -> str:
        devices = f"{self.replicas} x {'GPU' if self.on_gpu else 'CPU'}"
        return f"{devices}, {self.precision}{', XLA' if self.xla else ''}"

    def batches(self, examples: Callable[[range], tf.data.Dataset], global_batch: int) -> Any:
        """Distributes batches. `examples` takes the range of global batch indexes that this process reads."""

        def build(context: tf.distribute.InputContext) -> tf.data.Dataset:
            share = global_batch // context.num_input_pipelines
            part = range(context.input_pipeline_id * share, (context.input_pipeline_id + 1) * share)
            return examples(part).batch(global_batch // self.replicas, drop_remainder=True).prefetch(2)

        return self.strategy.distribute_datasets_from_function(build)

    def broadcast(self, number: float) -> float:
        """Broadcasts from the chief. It blocks until every worker has called it."""
        return float(self._from_chief(np.array([number], np.float64))[0])

    def broadcast_text(self, text: str) -> str:
        codes = np.resize(np.frombuffer(text.encode(), np.uint8), int(self.broadcast(len(text.encode()))))
        return self._from_chief(codes.astype(np.int32)).astype(np.uint8).tobytes().decode()

    def _from_chief(self, values: np.ndarray) -> np.ndarray:
        if not self.has_workers:
            return values
        return self.strategy.gather(self.strategy.run(lambda: tf.constant(values)), 0).numpy()[: len(values)]

    def copy_from_chief(self, variables: list[tf.Variable]) -> None:
        @tf.autograph.experimental.do_not_convert
        def on_replica() -> None:
            replica = tf.distribute.get_replica_context()
            contributions = [tf.where(replica.replica_id_in_sync_group == 0, variable, 0.0) for variable in variables]
            for variable, value in zip(variables, replica.all_reduce("SUM", contributions), strict=True):
                assign_here(variable, value)

        tf.function(lambda: self.strategy.run(on_replica), autograph=False)()


def precision(settings: Train, backbone: str) -> str:
    """`train.precision`, or the fastest for this network on this hardware."""
    gpus = tf.config.list_physical_devices("GPU")
    if settings.precision == "float16" and not gpus:
        raise InputError("train.precision=float16 needs a GPU.", "Use auto, float32 or bfloat16.")
    if settings.precision != "auto":
        return settings.precision
    if gpus:
        oldest = min(tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0)) for gpu in gpus)
        return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"
    return "bfloat16" if hardware.has_bfloat16() and entry_for(backbone).cpu_bfloat16 else "float32"


def policy_for(precision: str) -> str:
    """Keras's name for computing in this precision with float32 weights."""
    return "float32" if precision == "float32" else f"mixed_{precision}"
