"""The learner interface: what a task provides to the training loop and the exporter.

B batch, H W pixels, C classes.
"""

import abc
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf
from pydantic import Field

from striate.components import tasks
from striate.components.core.step_result import StoredModel
from striate.components.data.colour import NO_PIXELS, ColourStats, statistics
from striate.components.data.labels import Labels
from striate.components.features.placement import Placement
from striate.components.train import augment
from striate.configs.schema import Augment, Model, Train
from striate.models.backbones import entry_for
from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.layers.batch_norm import NormMode
from striate.models.network import Network

Tensors = dict[str, tf.Tensor]
Arrays = dict[str, np.ndarray]
WARM_START_EXAMPLES = 10_000
FEATURES = "features."  # the prefix of cached features' names in a batch


class Setup(StoredModel):
    """All that is needed to build a learner again. A weights file keeps it in its metadata."""

    task: str
    classes: list[str]
    image_size: int
    seed: int
    model: Model
    augment: Augment
    train: Train
    colour: ColourStats = statistics(NO_PIXELS)
    # The task's own types as JSON. `Learner.labels` and `Learner.stats` are their typed forms.
    label_encoding: dict[str, Any] = {}
    dataset_stats: dict[str, Any] = Field({}, alias="study")

    @property
    def is_pretrained(self) -> bool:
        return self.model.weights != "none"

    @property
    def has_pretrained_transformer(self) -> bool:
        return self.is_pretrained and entry_for(self.model.backbone).is_transformer

    def with_stats(self, stats: DatasetStats) -> Self:
        return self.model_copy(update={"dataset_stats": stats.as_json()})


class DatasetStats(StoredModel):
    """The data set statistics that size a task's model and batches. Each task adds its fields in a subclass."""


class Noise:
    """Stateless random numbers for each example of a batch, the same however the batch is divided among devices."""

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

    def dropout_mask(self, width: int, rate: float) -> tf.Tensor:
        """[B, width], scaled so that its mean is 1."""
        return tf.cast(self.uniform(width) >= rate, tf.float32) / (1 - rate)


class Learner(abc.ABC):
    """`train/build.py` makes one. A subclass narrows the types of `labels`, `stats` and `model`."""

    labels: Labels
    stats: DatasetStats
    model: Network
    stats_type: ClassVar[type[DatasetStats]]
    # The axes that run over classes, by variable, so that an earlier model's classes can be matched by name.
    class_axes: ClassVar[dict[str, tuple[int, ...]]] = {}
    compiles_eval_step: ClassVar[bool] = True  # under XLA

    def __init__(self, setup: Setup, make_model: Callable[[Self], Network]) -> None:
        self.setup = setup
        self.labels = tasks.labels_type(setup.task).of(setup.classes, setup.label_encoding)
        self.stats = self.stats_type.model_validate(setup.dataset_stats)
        self.model = make_model(self)

    @property
    def backbone(self) -> Backbone:
        return self.model.backbone

    @property
    def needs_updates(self) -> bool:
        """False if `warm_start` leaves nothing for the training loop to do."""
        return bool(self.model.trainable_weights)

    @property
    def head_rate(self) -> float:
        """The learning rate of all but a pretrained backbone, as a multiple of `train.learning_rate`."""
        return 1.0

    # Building

    @staticmethod
    def backbone_options(setup: Setup) -> BackboneOptions:
        """What the task needs of a backbone: by default a pyramid, and no embedding."""
        return BackboneOptions(top=False)

    @staticmethod
    @abc.abstractmethod
    def dataset_stats(summaries: list[Any], setup: Setup, backbone: Backbone) -> DatasetStats:
        """Computes the statistics from the `summary` of every training record."""

    @staticmethod
    @abc.abstractmethod
    def typical_summary(setup: Setup) -> Any:
        """Stands in for the data when `create_model` has none."""

    @abc.abstractmethod
    def build_model(self, backbone: Backbone, norm_mode: NormMode) -> Network: ...

    def warm_start(self, batches: Iterable[Tensors]) -> None:
        """May fit a new head to training examples without augmentation, before the first update."""

    def before_updates(self) -> None:
        """May adjust the starting weights for training, once they have been validated as they were."""

    # Training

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
        """What `validation_metrics` needs from each example, [B, ...]."""

    @abc.abstractmethod
    def validation_metrics(self, outputs: Arrays) -> dict[str, float]:
        """From `eval_step`'s outputs for the whole split. The checkpoint with the highest `score` is kept."""

    def calibrate(self, images: Iterable[np.ndarray]) -> None:
        """May measure the trained network on some stored training images, [H, W, 3] each, and keep that in weights."""

    # Export

    @abc.abstractmethod
    def serve(self, *views: tf.Tensor) -> Tensors:
        """The exported function, from uint8 [B, H, W, 3] of any size for each of the task's inputs."""

    def helper_functions(self) -> dict[str, Callable[..., Tensors]]:
        """Small functions of the same inputs, which the task's predictor finds in the file's metadata by these keys."""
        return {}

    def metadata(self) -> dict[str, str]:
        """What else the predictor needs to know."""
        return {}

    def check_parity(self, expected: Arrays, actual: Arrays) -> str | None:
        """How the ONNX file's outputs differ from Keras's, if they do."""
        for name, values in expected.items():
            if not np.allclose(actual[name], values, rtol=1e-3, atol=1e-3 * max(1, np.abs(values).max(initial=0))):
                return f"{name} differs by up to {np.abs(actual[name] - values).max():.3g}"
        return None

    def parity_fallback(self, outputs: list[Arrays], source: Path, target: Path) -> Callable[..., Tensors] | None:
        """Writes a variant of the ONNX file that gives more outputs, if `outputs` are too sparse to show parity.

        Returns the variant's Keras counterpart.
        """
        return None

    # `striate inspect`

    @property
    def probe_size(self) -> tuple[int, int]:
        """The height and width at which the network is described."""
        side = round_up(self.setup.image_size, self.backbone.size_multiple)
        return side, side

    @abc.abstractmethod
    def probe(self, *views: tf.Tensor) -> Any:
        """Runs every layer that the exported file has, on a batch of `probe_size`, with static shapes."""


class CachingLearner(Learner):
    """For a task that can train on a frozen transformer's cached features.

    A record then comes with the `placement` that its features were computed for, and a batch with those features.
    """

    # Whether a mirrored map may stand in for the map of a mirrored image. It names things well, but blurs their edges.
    mirrors_maps: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def train_canvas(self) -> tuple[int, int]:
        """The height and width of a training example."""

    @abc.abstractmethod
    def train_placement(self, summary: Any, zoom: np.ndarray) -> Placement:
        """A record's image, zoomed along each axis, on a canvas from which training examples can be cropped."""

    def eval_placement(self, summary: Any) -> Placement:
        """Where `eval_transform` puts a record's image: by default as for training, without a zoom."""
        return self.train_placement(summary, np.ones(2))

    def train_view(self, record: Tensors, scale: tf.Tensor, seed: tf.Tensor) -> augment.View:
        """The view that the record's features are of, if it has any, or else a random one around `scale`."""
        size = augment.size_of(record["image"])
        if "placement" in record:
            return augment.placed_view(record["placement"], size, self.train_canvas)
        return augment.random_view(size, scale, self.train_canvas, self.setup.augment, seed)

    def network_input(self, batch: Tensors, noise: Noise | None = None) -> tf.Tensor | Tensors:
        """The pixels, with any cached features. `noise` is for a dense task's dropout on a transformer's maps."""
        settings = self.setup.model
        features = {name.removeprefix(FEATURES): x for name, x in batch.items() if name.startswith(FEATURES)}
        if noise and settings.dropout and entry_for(settings.backbone).is_transformer:
            features["keep"] = noise.dropout_mask(self.backbone.channels[4], settings.dropout)
        if not features:
            return batch["image"]
        return features | ({"image": batch["image"]} if "image" in batch else {})


class AveragingLearner(Learner):
    """For a task whose outputs can be averaged over models and over horizontal flips."""

    @abc.abstractmethod
    def soft_outputs(self, image: tf.Tensor) -> Tensors:
        """What is averaged: `probabilities` [B, ..., C], and any `embedding` [B, D]."""

    def unflip(self, outputs: Tensors) -> Tensors:
        """Maps a flipped image's soft outputs back to the original's coordinates."""
        return outputs

    def align(self, values: tf.Tensor, reference: tf.Tensor) -> tf.Tensor:
        """Brings one soft output to the shape of another model's."""
        return values

    def postprocess(self, outputs: Tensors, image: tf.Tensor) -> Tensors:
        """The exported outputs, from averaged soft ones."""
        return outputs


def round_up(value: float, multiple: int) -> int:
    return multiple * int(np.ceil(value / multiple))
