"""How a stereo network is trained and served.

The network slides along disparity as it does along rows and columns. So training searches only a narrow window of
disparities, placed for each crop by shifting its right view, and the exported file searches the whole range.

B batch, H W pixels, h w cells, D levels of disparity. The right view has `window` more columns, before the left's.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from striate.components.report import drawing
from striate.components.tasks.learner import Arrays, Learner, Noise, Setup, Tensors
from striate.components.tasks.stereo.data import STEPS_A_PIXEL
from striate.components.train import augment
from striate.models.stereo import MULTIPLE, STRIDE, StereoNetwork

WINDOW = 64
RANGE_MARGIN = 1.2  # beyond the nearest thing in the training data
BORDER_SHARE = 0.12  # of crops lie at the left border, where the right view ends
MAX_VALIDATION_WIDTH = 768
UNKNOWN = -1.0


class StereoLearner(Learner):
    inputs = ("left", "right")

    def __init__(self, setup: Setup, replicas: int = 1) -> None:
        super().__init__(setup, replicas)
        self.range = setup.study["range"]
        self.crop = tuple(setup.study["crop"])
        self.window = min(WINDOW, self.range)
        self.model = StereoNetwork(self.build_backbone(top=False), self.norm_mode)

    @staticmethod
    def study(summaries: list[Any], setup: Setup) -> dict[str, Any]:
        height, width = np.median([summary["size"] for summary in summaries], axis=0)
        largest = setup.model.max_disparity or RANGE_MARGIN * max(summary["largest"] for summary in summaries)

        def whole(*sides: float) -> list[int]:
            return [MULTIPLE * int(np.ceil(max(side, 1) / MULTIPLE)) for side in sides]

        return {
            "range": whole(min(largest, 512))[0],
            "crop": whole(min(height, setup.image_size / 2), min(width, setup.image_size)),
            "whole": whole(height, min(width, MAX_VALIDATION_WIDTH)),
        }

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings = self.setup.augment
        size = augment.size_of(record["image"])
        view_seed, draw_seed, colour_seed, *object_seeds = augment.seeds(seed, 3 + settings.generated_objects)
        draws = tf.random.stateless_uniform([3], draw_seed)
        view = augment.random_view(size, tf.ones(2), self.crop, settings, view_seed)
        is_turned = view.flip  # a mirror would swap the views' roles, but a pair upside down is still a pair
        view = view._replace(
            flip=False, shift=view.shift * tf.stack([1.0, tf.cast(draws[0] > BORDER_SHARE, tf.float32)])
        )
        truth = view.labels(_disparity(record), 0) * view.scale[1]
        # The window holds all of the crop's disparities if it can, and otherwise lies somewhere among them.
        high = tf.reduce_max(truth)
        low = tf.reduce_min(tf.where(truth > 0, truth, high))
        offset = draws[1] * (low - 2) + (1 - draws[1]) * (high + 4 - self.window)
        example = {
            "image": view.image(record["image"]),
            "right": self._right_view(view, self.window, offset).image(record["right"]),
            "disparity": tf.where(truth > 0, truth - offset, UNKNOWN),
        }
        for object_seed in object_seeds:
            example = _with_object(example, self.window, object_seed)
        for name in ("image", "right"):
            example[name] = augment.colour_jitter(example[name], self.setup.colour, settings, colour_seed)
        if not settings.flip:
            return example
        return tf.cond(is_turned, lambda: {name: x[::-1] for name, x in example.items()}, lambda: example)

    @staticmethod
    def _right_view(left: augment.View, window: int, offset: tf.Tensor | float) -> augment.View:
        canvas = (left.canvas[0], left.canvas[1] + window)
        return augment.View(canvas, left.scale, left.shift + tf.stack([0.0, window + offset]))

    def eval_transform(self, record: Tensors) -> Tensors:
        view = augment.View(tuple(self.setup.study["whole"]), tf.ones(2), tf.zeros(2))
        truth = view.labels(_disparity(record), 0)
        return {
            "image": augment.to_uint8(view.image(record["image"])),
            "right": augment.to_uint8(self._right_view(view, self.range, 0.0).image(record["right"])),
            "disparity": tf.where(truth > 0, truth, UNKNOWN),
        }

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        """Each is a mean over the known pixels, so that sparse truth such as KITTI's teaches as much as dense."""
        logits, predicted = self.model(batch["image"], batch["right"], span=self.window, training=True)
        truth = batch["disparity"]
        is_known = tf.cast((truth >= 0) & (truth <= self.window - STRIDE), tf.float32)
        count = tf.maximum(tf.reduce_sum(is_known, (1, 2)), 0.1 * truth.shape[1] * truth.shape[2])
        # Each pixel of a cell shares itself between the two levels round its disparity.
        levels = tf.nn.space_to_depth(tf.where(is_known > 0, truth / STRIDE, -2.0)[..., None], STRIDE)
        steps = np.arange(logits.shape[3], dtype=np.float32)
        target = tf.add_n([tf.nn.relu(1 - tf.abs(part - steps)) for part in tf.split(levels, STRIDE**2, 3)])
        return {
            "levels": -tf.reduce_sum(target * tf.nn.log_softmax(logits), (1, 2, 3)) / count,
            "disparity": tf.reduce_sum(is_known * tf.math.log1p(tf.abs(predicted - truth)), (1, 2)) / count,
        }

    def eval_step(self, batch: Tensors) -> Tensors:
        is_known = tf.cast(batch["disparity"] > 0, tf.float32)
        errors = is_known * tf.abs(self.model(batch["image"], batch["right"], span=self.range)[1] - batch["disparity"])
        parts = {"known": is_known, "good": is_known - tf.cast(errors > 2, tf.float32)}
        return {name: tf.reduce_sum(values, (1, 2)) for name, values in parts.items()}

    def score(self, measured: Arrays) -> dict[str, float]:
        return {"score": float(measured["good"].sum() / max(measured["known"].sum(), 1))}

    def serve(self, left: tf.Tensor, right: tf.Tensor) -> Tensors:  # type: ignore[override]
        size = tf.shape(left)[1:3]
        seen = augment.within(size, self.setup.label_encoding["max_side"])
        views = [
            augment.pad_to_multiple(augment.resize(x, seen), MULTIPLE, n) for x, n in ((left, 0), (right, self.range))
        ]
        predicted = self.model(*views, span=self.range)[1][:, : seen[0], : seen[1]]
        return {
            "disparity": augment.resize_nearest(
                predicted * (tf.cast(size[1], tf.float32) / tf.cast(seen[1], tf.float32)), left
            )
        }

    def probe(self, *pixels: tf.Tensor) -> Any:
        return self.model(pixels[0], tf.pad(pixels[-1], [[0, 0], [0, 0], [self.range, 0], [0, 0]]), span=self.range)

    def check_parity(self, expected: Arrays, actual: Arrays) -> str | None:
        """Where two matches tie, rounding may choose the other."""
        differing = int(np.sum(~(np.abs(expected["disparity"] - actual["disparity"]) < 0.02)))
        return f"{differing} disparities differ" if differing > max(36, 0.002 * expected["disparity"].size) else None

    def picture(self, example: Arrays) -> Image.Image:
        views = [Image.fromarray(example[name]) for name in ("image", "right")]
        return drawing.side_by_side([*views, drawing.heat_map(example["disparity"] / self.window)])


def _disparity(record: Tensors) -> tf.Tensor:
    return tf.cast(tf.io.decode_png(record["disparity"], 1, tf.uint16)[..., 0], tf.float32) / STEPS_A_PIXEL


def _with_object(example: Tensors, window: int, seed: tf.Tensor) -> Tensors:
    """Half of the time, puts an ellipse of the crop's own texture in front of both views. It teaches edges."""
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
