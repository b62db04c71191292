"""Aligned RoIAlign across the pyramid's levels.

Training gathers the four neighbours of each sample, which XLA compiles. Inference packs the levels into one map
and crops it, which exports as a single native RoiAlign node. Tests check that the two agree.
"""

import numpy as np
import tensorflow as tf

from striate.models.backbones.base import Pyramid
from striate.models.mask_rcnn import boxes as geometry


def assign_levels(boxes: tf.Tensor, canvas: tuple[int, int], levels: list[int]) -> tf.Tensor:
    """Each box's position in `levels`. The paper gives level 4 to 224 pixels in 800; smaller canvases scale that."""
    canonical = 224 * min(1, max(canvas) / 800)
    limits = np.array([(canonical * 2.0 ** (level - 4)) ** 2 for level in levels[1:]], np.float32)
    return tf.reduce_sum(tf.cast(geometry.areas(boxes)[..., None] >= limits, tf.int32), -1)


def roi_align(features: Pyramid, boxes: tf.Tensor, level: tf.Tensor, size: int, samples: int) -> tf.Tensor:
    """[B * R, size, size, D] for boxes [B, R, 4] and their positions [B, R] among the sorted levels."""
    maps = [features[key] for key in sorted(features)]
    side = size * samples
    count = maps[0].shape[0]
    depth = maps[0].shape[3]
    shapes = np.array([x.shape[1:3] for x in maps], np.int32)
    table = tf.concat([tf.reshape(x, (-1, depth)) for x in maps], 0)
    starts = np.cumsum([0, *(count * shapes.prod(1))[:-1]]).astype(np.int32)
    shape = tf.gather(shapes, level)
    first = tf.gather(starts, level) + tf.range(count)[:, None] * shape[..., 0] * shape[..., 1]
    boxes = boxes / tf.gather(2.0 ** np.array(sorted(features), np.float32), level)[..., None]
    points = (
        boxes[..., :2, None]
        + geometry.sizes(boxes)[..., None] * ((np.arange(side, dtype=np.float32) + 0.5) / side)
        - 0.5
    )
    last = shape[..., None] - 1
    points = tf.minimum(tf.maximum(points, 0), tf.cast(last, tf.float32))  # [B, R, 2, side]
    low = tf.cast(points, tf.int32)
    share = points - tf.cast(low, tf.float32)
    neighbours = tf.stack([low, tf.minimum(low + 1, last)], -1)
    weights = tf.stack([1 - share, share], -1)

    def crossed(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows against columns, broadcasting to [B * R, side, side, 2, 2]."""
        rows, columns = tf.unstack(tf.reshape(values, (-1, 2, side, 2)), axis=1)
        return rows[:, :, None, :, None], columns[:, None, :, None, :]

    rows, columns = crossed(neighbours)
    row_weights, column_weights = crossed(weights)
    index = tf.reshape(first, (-1, 1, 1, 1, 1)) + rows * tf.reshape(shape[..., 1], (-1, 1, 1, 1, 1)) + columns
    corners = zip(
        *(tf.unstack(tf.reshape(x, (-1, 4)), axis=1) for x in (index, row_weights * column_weights)), strict=True
    )
    values = tf.add_n([tf.gather(table, place) * tf.cast(weight, table.dtype)[:, None] for place, weight in corners])
    return _average_bins(tf.reshape(values, (-1, side, side, depth)), samples)


class PackedPyramid:
    """The levels stacked vertically, each padded by one replicated cell so that no sample reads another level."""

    def __init__(self, features: Pyramid) -> None:
        maps = [features[key] for key in sorted(features)]
        self.dtype = maps[0].dtype
        self.strides = 2.0 ** np.array(sorted(features), np.float32)
        self.tops = np.cumsum([1, *(x.shape[1] + 2 for x in maps[:-1])]).astype(np.float32)
        strips = []
        for x in maps:
            padding = maps[0].shape[2] - x.shape[2]
            x = tf.concat([x[:, :1], x, x[:, -1:]], 1)
            strips.append(tf.pad(tf.concat([x[:, :, :1], x, x[:, :, -1:]], 2), [[0, 0], [0, 0], [0, padding], [0, 0]]))
        self.map = tf.cast(tf.concat(strips, 1), tf.float32)

    def roi_align(self, boxes: tf.Tensor, level: tf.Tensor, image: tf.Tensor, size: int, samples: int) -> tf.Tensor:
        """[N, size, size, D] for boxes [N, 4] within the canvas, their levels [N] and their images [N]."""
        side = size * samples
        extent = np.array(self.map.shape[1:3], np.float32) - 1
        origins = np.stack([self.tops, np.ones_like(self.tops)] * 2, 1) - np.float32(0.5)
        boxes = boxes / tf.gather(self.strides, level)[:, None] + tf.gather(origins, level)
        half_bin = geometry.sizes(boxes) / (2 * side)
        crops = tf.concat([(boxes[:, :2] + half_bin) / extent, (boxes[:, 2:] - half_bin) / extent], 1)
        return tf.cast(
            _average_bins(tf.image.crop_and_resize(self.map, crops, image, (side, side)), samples), self.dtype
        )


def _average_bins(x: tf.Tensor, samples: int) -> tf.Tensor:
    return tf.nn.avg_pool2d(x, samples, samples, "VALID") if samples > 1 else x
