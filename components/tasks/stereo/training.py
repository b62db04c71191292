"""How a stereo network is trained and served.

The network is convolutional along disparity, as it is along rows and columns. So training searches only a narrow
window of disparities, placed for each crop by shifting its right view. The exported file searches the whole range.

B batch, H W pixels, h w cells, D levels of disparity. The right view has `window` more columns, before the left's.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from pydantic import Field

from striate.components.tasks.learner import Arrays, DatasetStats, Learner, Noise, Setup, Tensors, round_up
from striate.components.tasks.stereo import SUBPIXEL_STEPS, StereoLabels
from striate.components.train import augment
from striate.models.backbones.base import Backbone
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.resizing import resize, resize_nearest, shrink_to_side
from striate.models.stereo import DISPARITY_STEP, STRIDE, StereoNetwork

WINDOW = 64
RANGE_HEADROOM = 1.2  # times the largest disparity in the training data
BORDER_SHARE = 0.12  # the share of crops at the left border, where the right view ends
MAX_VALIDATION_WIDTH = 768
MAX_RANGE = 512
TYPICAL_DISPARITY = 160
UNKNOWN = -1.0


class StereoStats(DatasetStats):
    max_disparity: int = Field(alias="range")
    crop: tuple[int, int]
    validation_size: tuple[int, int] = Field(alias="whole")


class StereoLearner(Learner):
    labels: StereoLabels
    stats: StereoStats
    model: StereoNetwork
    stats_type = StereoStats

    @property
    def window(self) -> int:
        return min(WINDOW, self.stats.max_disparity)

    @staticmethod
    def dataset_stats(summaries: list[Any], setup: Setup, backbone: Backbone) -> StereoStats:
        height, width = np.median([summary["size"] for summary in summaries], axis=0)
        largest = setup.model.max_disparity or RANGE_HEADROOM * max(summary["largest"] for summary in summaries)

        def canvas(height: float, width: float) -> tuple[int, int]:
            return round_up(height, backbone.size_multiple), round_up(width, backbone.size_multiple)

        return StereoStats(
            max_disparity=round_up(np.clip(largest, 1, MAX_RANGE), DISPARITY_STEP),
            crop=canvas(min(height, setup.image_size / 2), min(width, setup.image_size)),
            validation_size=canvas(height, min(width, MAX_VALIDATION_WIDTH)),
        )

    @staticmethod
    def typical_summary(setup: Setup) -> dict[str, Any]:
        return {"size": [setup.image_size] * 2, "largest": TYPICAL_DISPARITY}

    def build_model(self, backbone: Backbone, norm_mode: NormMode) -> StereoNetwork:
        return StereoNetwork(backbone, self.stats.max_disparity, norm_mode)

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings = self.setup.augment
        size = augment.size_of(record["image"])
        view_seed, draw_seed, colour_seed, *object_seeds = augment.seeds(seed, 3 + settings.generated_objects)
        draws = tf.random.stateless_uniform([3], draw_seed)
        view = augment.random_view(size, tf.ones(2), self.stats.crop, settings, view_seed)
        is_upside_down = view.flip  # a horizontal flip would swap left and right; a vertical one keeps a valid pair
        view = view._replace(
            flip=False, shift=view.shift * tf.stack([1.0, tf.cast(draws[0] > BORDER_SHARE, tf.float32)])
        )
        disparity = view.labels(_disparity(record), 0) * view.scale[1]
        # The window covers all of the crop's disparities if it can, and otherwise a random part of their range.
        high = tf.reduce_max(disparity)
        low = tf.reduce_min(tf.where(disparity > 0, disparity, high))
        offset = draws[1] * (low - 2) + (1 - draws[1]) * (high + 4 - self.window)
        example = {
            "image": view.image(record["image"]),
            "right": self._right_view(view, self.window, offset).image(record["right"]),
            "disparity": tf.where(disparity > 0, disparity - offset, UNKNOWN),
        }
        for object_seed in object_seeds:
            example = _paste_occluder(example, self.window, object_seed)
        for name in ("image", "right"):
            example[name] = augment.colour_jitter(example[name], self.setup.colour, settings, colour_seed)
        if not settings.flip:
            return example
        return tf.cond(is_upside_down, lambda: {name: x[::-1] for name, x in example.items()}, lambda: example)

    @staticmethod
    def _right_view(left: augment.View, window: int, offset: tf.Tensor | float) -> augment.View:
        canvas = (left.canvas[0], left.canvas[1] + window)
        return augment.View(canvas, left.scale, left.shift + tf.stack([0.0, window + offset]))

    def eval_transform(self, record: Tensors) -> Tensors:
        view = augment.View(self.stats.validation_size, tf.ones(2), tf.zeros(2))
        disparity = view.labels(_disparity(record), 0)
        return {
            "image": augment.to_uint8(view.image(record["image"])),
            "right": augment.to_uint8(self._right_view(view, self.stats.max_disparity, 0.0).image(record["right"])),
            "disparity": tf.where(disparity > 0, disparity, UNKNOWN),
        }

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        """Means over the valid pixels, so that sparse ground truth such as KITTI's weighs as much as dense."""
        logits, predicted = self.model.forward(batch["image"], batch["right"], span=self.window, training=True)
        disparity = batch["disparity"]
        is_known = tf.cast((disparity >= 0) & (disparity <= self.window - STRIDE), tf.float32)
        count = tf.maximum(tf.reduce_sum(is_known, (1, 2)), 0.1 * disparity.shape[1] * disparity.shape[2])
        # A two-hot target: each pixel of a cell is split between the two levels nearest to its disparity.
        levels = tf.nn.space_to_depth(tf.where(is_known > 0, disparity / STRIDE, -2.0)[..., None], STRIDE)
        steps = np.arange(logits.shape[3], dtype=np.float32)
        target = tf.add_n([tf.nn.relu(1 - tf.abs(part - steps)) for part in tf.split(levels, STRIDE**2, 3)])
        return {
            "levels": -tf.reduce_sum(target * tf.nn.log_softmax(logits), (1, 2, 3)) / count,
            "disparity": tf.reduce_sum(is_known * tf.math.log1p(tf.abs(predicted - disparity)), (1, 2)) / count,
        }

    def eval_step(self, batch: Tensors) -> Tensors:
        is_known = tf.cast(batch["disparity"] > 0, tf.float32)
        errors = is_known * tf.abs(
            self.model.forward(batch["image"], batch["right"], span=self.stats.max_disparity)[1] - batch["disparity"]
        )
        parts = {"known": is_known, "good": is_known - tf.cast(errors > 2, tf.float32)}
        return {name: tf.reduce_sum(values, (1, 2)) for name, values in parts.items()}

    def validation_metrics(self, outputs: Arrays) -> dict[str, float]:
        return {"score": float(outputs["good"].sum() / max(outputs["known"].sum(), 1))}

    def serve(self, *views: tf.Tensor) -> Tensors:
        left, right = views
        size = tf.shape(left)[1:3]
        input_size = shrink_to_side(size, self.labels.max_side)
        disparity = self.model.disparity(resize(left, input_size), resize(right, input_size), input_size)
        scale = tf.cast(size[1], tf.float32) / tf.cast(input_size[1], tf.float32)
        return {"disparity": resize_nearest(disparity * scale, left)}

    def probe(self, *views: tf.Tensor) -> Any:
        left, right = views
        return self.model.disparity(left, right, left.shape[1:3])

    def check_parity(self, expected: Arrays, actual: Arrays) -> str | None:
        """Allows a few outliers: where two disparities tie, rounding may pick either."""
        differing = int(np.sum(~(np.abs(expected["disparity"] - actual["disparity"]) < 0.02)))
        return f"{differing} disparities differ" if differing > max(36, 0.002 * expected["disparity"].size) else None


def _disparity(record: Tensors) -> tf.Tensor:
    return tf.cast(tf.io.decode_png(record["disparity"], 1, tf.uint16)[..., 0], tf.float32) / SUBPIXEL_STEPS


def _paste_occluder(example: Tensors, window: int, seed: tf.Tensor) -> Tensors:
    """Half of the time, pastes an ellipse of the crop's own texture in front of both views, to add depth edges."""
    height, width = example["disparity"].shape
    draws = tf.random.stateless_uniform([7], seed)
    behind = tf.clip_by_value(tf.reduce_max(example["disparity"]), 0, window - 6)
    shift = tf.cast(behind + draws[0] * (window - 3 - behind), tf.int32)
    y = np.arange(height, dtype=np.float32)[:, None] - draws[1] * height
    x = np.arange(width, dtype=np.float32) - draws[2] * width
    cos = tf.cos(np.pi * draws[3])
    sin = tf.sin(np.pi * draws[3])
    across = 3 * 14 ** draws[4]
    along = 15 + 45 * draws[5]
    distance = tf.sqrt(((x * cos + y * sin) / across) ** 2 + ((y * cos - x * sin) / along) ** 2)
    cover = tf.clip_by_value((1 - distance) * tf.minimum(across, along) + 0.5, 0, 1) * tf.cast(
        draws[6] < 0.5, tf.float32
    )
    layer = tf.concat([tf.reverse(example["image"], [0, 1, 2]), tf.ones((height, width, 1))], 2) * cover[..., None]
    moved = tf.ensure_shape(tf.pad(layer, [[0, 0], [window - shift, shift], [0, 0]]), (height, width + window, 4))
    return {
        "image": example["image"] * (1 - layer[..., 3:]) + layer[..., :3],
        "right": example["right"] * (1 - moved[..., 3:]) + moved[..., :3],
        "disparity": tf.where(cover > 0.5, tf.cast(shift, tf.float32), example["disparity"]),
    }


LEARNER = StereoLearner
