"""What a task gives the training loop and the exporter.

B batch, H W pixels, C classes.
"""

import abc
from collections.abc import Iterable
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
from PIL import Image
from pydantic import BaseModel

from striate.configs.errors import InputError
from striate.configs.schema import Augment, Model, Train
from striate.models.backbones import BackboneError, build_backbone
from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.layers.batch_norm import NormMode

Tensors = dict[str, tf.Tensor]
Arrays = dict[str, np.ndarray]
WARM_START_EXAMPLES = 10_000


class Setup(BaseModel, frozen=True):
    """All that is needed to build a learner again."""

    task: str
    classes: list[str]
    image_size: int
    seed: int
    colour: dict[str, list]
    label_encoding: dict[str, Any]
    model: Model
    augment: Augment
    train: Train
    study: dict[str, Any] = {}  # what `Learner.study` concluded from the data

    @property
    def is_pretrained(self) -> bool:
        return self.model.weights != "none"


class Noise:
    """Random numbers for each example of a batch, the same however the batch is divided among devices."""

    def __init__(self, seed: tf.Tensor, slots: tf.Tensor, global_batch: int) -> None:
        self.seed = seed
        self.slots = slots
        self.global_batch = global_batch
        self.draws = 0

    def uniform(self, *shape: int) -> tf.Tensor:
        """[B, *shape], from 0 to 1."""
        self.draws += 1
        seed = self.seed + tf.constant([self.draws << 32, 0], tf.int64)
        return tf.gather(tf.random.stateless_uniform((self.global_batch, *shape), seed), self.slots)


class Learner(abc.ABC):
    model: keras.Model
    backbone: Backbone
    # The axes that run over classes, by variable, so that an earlier model's classes can be matched by name.
    class_axes: ClassVar[dict[str, tuple[int, ...]]] = {}
    compiles_eval_step: ClassVar[bool] = True  # under XLA
    inputs: ClassVar[tuple[str, ...]] = ("image",)  # of the exported file

    def __init__(self, setup: Setup, replicas: int = 1) -> None:
        self.setup = setup
        self.norm_mode: NormMode = "sync" if replicas > 1 else "train"

    @property
    def weights(self) -> list[keras.Variable]:
        return self.model.weights

    def build_backbone(self, **options: Any) -> Backbone:
        settings = self.setup.model
        is_frozen = settings.batch_norm == "frozen" or (settings.batch_norm == "auto" and self.setup.is_pretrained)
        options |= {"activation": settings.activation, "image_size": self.setup.image_size}
        try:
            self.backbone = build_backbone(
                settings.backbone, BackboneOptions("frozen" if is_frozen else self.norm_mode, **options)
            )
        except BackboneError as error:
            raise InputError(f"The backbone {error.args[0]}", error.args[1]) from None
        if self.setup.is_pretrained:
            self.backbone.freeze(settings.frozen_stages)
        return self.backbone

    @staticmethod
    def study(summaries: list[Any], setup: Setup) -> dict[str, Any]:
        """Sizes and weights that follow from the training records' summaries."""
        return {}

    def warm_start(self, batches: Iterable[Tensors]) -> None:  # noqa: B027 (most tasks have none)
        """A chance to fit a new head to plain views of training examples, before any update."""

    @abc.abstractmethod
    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        """One augmented example of static shape, with a uint8 `image`."""

    @abc.abstractmethod
    def eval_transform(self, record: Tensors) -> Tensors:
        """One example of static shape, as the served model would see it."""

    @abc.abstractmethod
    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        """Named losses [B]. None may depend on how many examples are on this device."""

    @abc.abstractmethod
    def eval_step(self, batch: Tensors) -> Tensors:
        """What `score` needs from each plain example, [B, ...]."""

    @abc.abstractmethod
    def score(self, measured: Arrays) -> dict[str, float]:
        """Validation figures. The checkpoint with the highest `score` is kept."""

    @abc.abstractmethod
    def serve(self, image: tf.Tensor) -> Tensors:
        """The exported function, from uint8 [B, H, W, 3] of any size for each of `inputs`."""

    def probabilities(self, image: tf.Tensor) -> Tensors:
        """What can be averaged over models and views: `probabilities` [B, ..., C], and any `embedding` [B, D]."""
        raise NotImplementedError

    def postprocess(self, probabilities: Tensors, image: tf.Tensor) -> Tensors:
        """The exported outputs, from averaged beliefs."""
        return probabilities

    @property
    def probe_size(self) -> tuple[int, int]:
        """The height and width at which `striate inspect` describes the network."""
        return (-(-self.setup.image_size // 32) * 32,) * 2

    def probe(self, *pixels: tf.Tensor) -> Any:
        """Runs every layer that the exported file has, on a batch of `probe_size`."""
        return self.model(*pixels)

    def grad_cam(self, pixels: tf.Tensor) -> tuple[list[str], np.ndarray] | None:
        """Each image's answer, and a map [B, h, w] from 0 to 1 of what led to it. None if the task has no such map."""
        return None

    def check_parity(self, expected: Arrays, actual: Arrays) -> str | None:
        """How the ONNX file's outputs differ from Keras's, if they do."""
        for name, values in expected.items():
            if not np.allclose(actual[name], values, rtol=1e-3, atol=1e-3 * max(1, np.abs(values).max(initial=0))):
                return f"{name} differs by up to {np.abs(actual[name] - values).max():.3g}"
        return None

    def picture(self, example: Arrays) -> Image.Image:
        """A training example, as the report shows it."""
        return Image.fromarray(example["image"])
