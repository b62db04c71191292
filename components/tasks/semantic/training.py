"""How a segmenter is trained and served.

B batch, H W pixels, h w cells of the logits, C classes.
"""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from pydantic import Field

from striate.components.core.step_result import StoredModel
from striate.components.features.placement import Placement, whole_pixels
from striate.components.tasks.class_balance import class_weights
from striate.components.tasks.custom_loss import custom_loss
from striate.components.tasks.learner import (
    Arrays,
    AveragingLearner,
    CachingLearner,
    DatasetStats,
    Noise,
    Setup,
    Tensors,
    round_up,
)
from striate.components.tasks.semantic import UNLABELLED, SemanticLabels
from striate.components.tasks.semantic.iou import mean_iou
from striate.components.train import augment
from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.fcn import Segmenter
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.resizing import resize, resize_nearest, shrink_to_side

TRANSFORMER_HEAD_RATE = 2.0
MAX_VALIDATION_SIDE = 768
MAX_LOGITS_SIDE = 1024  # logits are upsampled to this or to the input's size; beyond that, labels by nearest neighbour
LARGE_FACTOR = 1.3  # times the largest training image; up to there, the usual scale serves a scene well enough
MIN_LARGE_SIDE = 96
AGREEMENT = 0.999  # the share of pixels on which the ONNX file must give Keras's label


class Scales(StoredModel):
    """The training images' sizes, against which a far larger image is judged."""

    limit: int  # the longer side from which an image is that large
    scene_side: int  # a typical training image's longer side, as the network saw it
    factor: float  # by which it was shrunk
    view: tuple[int, int]  # a typical record's height and width


class SemanticStats(DatasetStats):
    shares: list[float]  # each class's share of the training pixels
    crop: tuple[int, int]
    validation_size: tuple[int, int] = Field(alias="whole")
    scales: Scales | None = None  # if the exported file chooses the scale of large images


class SemanticLearner(AveragingLearner, CachingLearner):
    labels: SemanticLabels
    stats: SemanticStats
    model: Segmenter
    stats_type = SemanticStats
    mirrors_maps = True
    class_axes: ClassVar = {
        **{f"head.{name}.weight": (3,) for name in ("logits", "skip3", "skip4")},
        **{f"head.{name}.bias": (0,) for name in ("logits", "skip3", "skip4")},
        **{f"head.{name}.weight": (2, 3) for name in ("up", "up3", "up4")},
    }

    @property
    def classes(self) -> int:
        return len(self.labels.classes)

    @property
    def class_weights(self) -> np.ndarray:
        return class_weights(self.stats.shares, self.setup.train.class_balance)

    @property
    def head_rate(self) -> float:
        """A pretrained transformer's maps hardly move, so a decoder on them can learn faster."""
        return TRANSFORMER_HEAD_RATE if self.setup.has_pretrained_transformer else 1.0

    @property
    def train_canvas(self) -> tuple[int, int]:
        return self.stats.crop

    @staticmethod
    def backbone_options(setup: Setup) -> BackboneOptions:
        if setup.model.decoder == "dilated":
            return BackboneOptions(top=False, output_stride=setup.model.output_stride)
        return BackboneOptions(top=False)

    @staticmethod
    def dataset_stats(summaries: list[Any], setup: Setup, backbone: Backbone) -> SemanticStats:
        pixels = np.zeros(len(setup.classes))
        for summary in summaries:
            for index, count in summary["pixels"]:
                pixels[index] += count
        width, height = np.quantile([summary["size"] for summary in summaries], 0.9, axis=0)

        def canvas(limit: int) -> tuple[int, int]:
            multiple = backbone.size_multiple
            return round_up(min(height, limit), multiple), round_up(min(width, limit), multiple)

        return SemanticStats(
            shares=(pixels / max(pixels.sum(), 1)).tolist(),
            crop=canvas(setup.image_size),
            validation_size=canvas(MAX_VALIDATION_SIDE),
            scales=_scales(summaries) if setup.label_encoding.get("chooses_scale") else None,
        )

    @staticmethod
    def typical_summary(setup: Setup) -> dict[str, Any]:
        return {"size": [setup.image_size] * 2, "pixels": [[index, 1] for index in range(len(setup.classes))]}

    def build_model(self, backbone: Backbone, norm_mode: NormMode) -> Segmenter:
        scales = self.stats.scales
        model = Segmenter(backbone, self.classes, self.setup.model.decoder, norm_mode, scales.view if scales else None)
        # The bias starts at the log prior, which spares the first steps from learning it.
        model.head.logits.bias.assign(np.log(np.array(self.stats.shares, np.float32) * self.class_weights + 1e-6))
        return model

    def train_placement(self, summary: Any, zoom: np.ndarray) -> Placement:
        """The whole image, so that its features have all of their context."""
        extent = whole_pixels(zoom * summary["size"][::-1])
        canvas = [round_up(side, self.backbone.size_multiple) for side in np.maximum(extent, self.stats.crop)]
        return Placement(whole_pixels(canvas), extent)

    def eval_placement(self, summary: Any) -> Placement:
        extent = whole_pixels(summary["size"][::-1])
        canvas = self.stats.validation_size
        return Placement(canvas, extent, whole_pixels(np.minimum(np.subtract(canvas, extent) // 2, 0)))

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings = self.setup.augment
        mask = tf.io.decode_png(record["mask"], 1)[..., 0]
        view_seed, rotation_seed, colour_seed = augment.seeds(seed, 3)
        view = self.train_view(record, tf.ones(2), view_seed)
        view, mask = augment.flip_labels(view, mask, self.labels.classes)
        pixels = augment.random_rotation(view.image(record["image"]), settings.rotation, rotation_seed)
        mask = augment.random_rotation(
            view.labels(mask, UNLABELLED)[..., None], settings.rotation, rotation_seed, UNLABELLED
        )
        return {"image": augment.colour_jitter(pixels, self.setup.colour, settings, colour_seed), "mask": mask[..., 0]}

    def eval_transform(self, record: Tensors) -> Tensors:
        """A large image is centre-cropped."""
        mask = tf.io.decode_png(record["mask"], 1)[..., 0]
        canvas = self.stats.validation_size
        shift = tf.minimum(tf.floor((np.array(canvas, np.float32) - augment.size_of(mask)) / 2), 0)
        view = augment.View(canvas, tf.ones(2), shift)
        return {"image": augment.to_uint8(view.image(record["image"])), "mask": view.labels(mask, UNLABELLED)}

    def _cell_shares(self, mask: tf.Tensor) -> tf.Tensor:
        """Soft labels [B, h, w, C] at the head's stride. A loss on cells, not pixels, saves most of its cost."""
        count, height, width = mask.shape
        stride = self.model.head.stride
        bins = self.classes + 1
        cell = (np.arange(height) // stride)[:, None] * (width // stride) + np.arange(width) // stride
        cells = int(cell.max()) + 1
        first = (tf.range(count)[:, None, None] * cells + cell.astype(np.int32)) * bins
        slots = first + tf.minimum(tf.cast(mask, tf.int32), self.classes)
        shares = tf.math.unsorted_segment_sum(tf.fill(mask.shape, 1 / stride**2), slots, count * cells * bins)
        return tf.reshape(shares, (count, height // stride, width // stride, bins))[..., :-1]

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        targets = self._cell_shares(batch["mask"])
        logits = self.model.cell_logits(self.network_input(batch, noise), training=True)
        if self.setup.train.loss:
            return {"pixels": custom_loss(self.setup.train.loss, targets, logits)}
        log_probabilities = tf.nn.log_softmax(logits)
        targets = tf.reshape(targets, (targets.shape[0], -1, self.classes))
        log_probabilities = tf.reshape(log_probabilities, targets.shape)
        # Weighted cross-entropy. Dividing by all cells, labelled or not, gives a blank image a loss of zero.
        losses = {"pixels": -tf.linalg.matvec(tf.reduce_mean(targets * log_probabilities, 1), self.class_weights)}
        if self.setup.train.dice:
            predicted = tf.exp(log_probabilities)
            true_area = tf.reduce_sum(targets, 1)
            intersection = tf.reduce_sum(predicted * targets, 1)
            predicted_area = tf.reduce_sum(predicted * tf.reduce_sum(targets, 2, keepdims=True), 1)
            is_present = tf.cast(true_area > 0, tf.float32)
            dice = is_present * (1 - (2 * intersection + 1) / (predicted_area + true_area + 1))
            weighted = self.setup.train.dice * tf.reduce_sum(dice, 1)
            losses["dice"] = weighted / tf.maximum(tf.reduce_sum(is_present, 1), 1)
        return losses

    def eval_step(self, batch: Tensors) -> Tensors:
        targets = self._cell_shares(batch["mask"])
        predicted = tf.one_hot(tf.argmax(self.model.cell_logits(self.network_input(batch)), 3), self.classes)
        intersection = tf.reduce_sum(predicted * targets, (1, 2))
        predicted_area = tf.reduce_sum(predicted * tf.reduce_sum(targets, 3, keepdims=True), (1, 2))
        return {"intersection": intersection, "union": predicted_area + tf.reduce_sum(targets, (1, 2)) - intersection}

    def validation_metrics(self, outputs: Arrays) -> dict[str, float]:
        return {"score": mean_iou(outputs["intersection"].sum(0), outputs["union"].sum(0))}

    def calibrate(self, images: Iterable[np.ndarray]) -> None:
        if self.model.scale_probe:
            self.model.scale_probe.fit(self.backbone, images)

    @property
    def _resizes(self) -> bool:
        return bool(self.labels.max_side or self.stats.scales)

    def _input_size(self, image: tf.Tensor) -> tf.Tensor:
        size = tf.shape(image)[1:3]
        usual = shrink_to_side(size, self.labels.max_side) if self.labels.max_side else size
        if not (scales := self.stats.scales):
            return usual
        assert self.model.scale_probe
        is_large = tf.reduce_max(size) > scales.limit
        # A scene is shrunk to the training images' size, and a mosaic only as far as they were.
        scene = shrink_to_side(size, scales.scene_side)
        mosaic = tf.maximum(tf.cast(tf.cast(size, tf.float32) * scales.factor + 0.5, tf.int32), 1)
        probed = tf.where(is_large, size, 1)  # an image of the usual size is not worth resizing twice
        image = image[:, : probed[0], : probed[1]]
        as_mosaic = image if scales.factor == 1 else resize(image, tf.minimum(mosaic, probed))
        is_scene = self.model.scale_probe.is_scene(
            self.backbone, as_mosaic, resize(image, tf.minimum(scene, probed)), is_large
        )
        return tf.where(is_large, tf.where(is_scene, scene, mosaic), usual)

    def helper_functions(self) -> dict[str, Callable[..., Tensors]]:
        """A predictor has to know a large image's scale before it cuts tiles."""
        return {"scale_probe": lambda image: {"size": self._input_size(image)}} if self.stats.scales else {}

    def metadata(self) -> dict[str, str]:
        return {"large_side": str(self.stats.scales.limit)} if self.stats.scales else {}

    def _logits(self, image: tf.Tensor) -> tf.Tensor:
        """[B, H, W, C]. For an image that is shrunk they are smaller, so that they fit in memory."""
        size = tf.shape(image)[1:3]
        if not self._resizes:
            return self.model.pixel_logits(image, size)
        input_size = self._input_size(image)
        logits = self.model.pixel_logits(resize(image, input_size), input_size)
        return tf.image.resize(logits, shrink_to_side(size, tf.maximum(tf.reduce_max(input_size), MAX_LOGITS_SIDE)))

    def serve(self, *views: tf.Tensor) -> Tensors:
        (image,) = views
        return self.postprocess({"probabilities": self._logits(image)}, image)  # the softmax would change no label

    def soft_outputs(self, image: tf.Tensor) -> Tensors:
        return {"probabilities": tf.nn.softmax(self._logits(image))}

    def unflip(self, outputs: Tensors) -> Tensors:
        return {"probabilities": outputs["probabilities"][:, :, ::-1]}

    def align(self, values: tf.Tensor, reference: tf.Tensor) -> tf.Tensor:
        """Models with different `max_side` give maps of different sizes."""
        return tf.image.resize(values, tf.shape(reference)[1:3])

    def postprocess(self, outputs: Tensors, image: tf.Tensor) -> Tensors:
        labels = tf.argmax(outputs["probabilities"], 3, tf.int32)
        return {"labels": resize_nearest(labels, image) if self._resizes else labels}

    def probe(self, *views: tf.Tensor) -> Any:
        return self.model.cell_logits(*views)

    def check_parity(self, expected: Arrays, actual: Arrays) -> str | None:
        differing = int(np.sum(expected["labels"] != actual["labels"]))
        return f"{differing} labels differ" if differing > max(2, (1 - AGREEMENT) * expected["labels"].size) else None


def _scales(summaries: list[Any]) -> Scales:
    original, shrunk = np.transpose([summary["sides"] for summary in summaries])
    return Scales(
        limit=max(int(LARGE_FACTOR * original.max()), MIN_LARGE_SIDE),
        scene_side=int(np.median(shrunk)),
        factor=np.median(shrunk / original),
        view=whole_pixels(np.median([summary["size"][::-1] for summary in summaries], axis=0)),
    )


LEARNER = SemanticLearner
