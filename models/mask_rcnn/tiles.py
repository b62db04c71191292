"""Overlapping square tiles over an image whose size is known only at run time.

B batch, T tiles of an image, R regions of a tile. Pairs are (y, x), and boxes (y1, x1, y2, x2).
"""

import numpy as np
import tensorflow as tf

OVERLAP_PARTS = 4  # tiles overlap by at least one part in this many
SHARED = 1 / 48  # of a side; both tiles keep an object whose centre is this near their border, and NMS picks one


class Tiles:
    """Each point belongs to the tile whose centre is nearest. An object is found by the tile that its centre is in."""

    def __init__(self, size: tf.Tensor, side: int) -> None:
        self.side = side
        self.size = tf.maximum(size, side)
        step = side - side // OVERLAP_PARTS
        self.starts = []  # along each axis, evenly spaced
        for axis in (0, 1):
            slack = self.size[axis] - side
            gaps = (slack + step - 1) // step
            self.starts.append(tf.range(gaps + 1) * slack // tf.maximum(gaps, 1))
        rows, columns = self.starts
        corners = tf.stack([rows[:, None] + 0 * columns, columns + 0 * rows[:, None]], 2)
        self.corners = tf.cast(tf.reshape(corners, (-1, 2)), tf.float32)  # [T, 2]
        self.count = tf.shape(self.corners)[0]

    def cut(self, pixels: tf.Tensor) -> tf.Tensor:
        """[B T, side, side, 3] from [B, H, W, 3]. An image smaller than a tile is padded."""
        padding = self.size - tf.shape(pixels)[1:3]
        pixels = tf.pad(pixels, [[0, 0], [0, padding[0]], [0, padding[1]], [0, 0]])
        rows, columns = (starts[:, None] + np.arange(self.side, dtype=np.int32) for starts in self.starts)
        tiles = tf.gather(tf.gather(pixels, rows, axis=1), columns, axis=3)  # [B, rows, side, columns, side, 3]
        return tf.reshape(tf.transpose(tiles, (0, 1, 3, 2, 4, 5)), (-1, self.side, self.side, 3))

    def merge(self, boxes: tf.Tensor, scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """From each tile's boxes [B T, R, 4] and scores [B T, R, C] to each image's, [B, T R, ...]."""
        regions, classes = scores.shape[1:]
        boxes = tf.reshape(boxes, (-1, self.count, regions, 4)) + tf.tile(self.corners, [1, 2])[:, None]
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        own = tf.abs(centres - (self.corners + self.side / 2)[:, None])
        nearest = tf.stack([tf.reduce_min(self._distances(centres, axis), -1) for axis in (0, 1)], -1)
        is_own = tf.cast(tf.reduce_max(own - nearest, -1, keepdims=True) <= 2 * SHARED * self.side, tf.float32)
        scores = tf.reshape(scores, (-1, self.count, regions, classes)) * is_own
        return tf.reshape(boxes, (-1, self.count * regions, 4)), tf.reshape(scores, (-1, self.count * regions, classes))

    def locate(self, boxes: tf.Tensor, image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For boxes [N, 4] in the images [N]: the same boxes within their own tiles, and those tiles among [B T]."""
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        row, column = (tf.argmin(self._distances(centres, axis), 1, tf.int32) for axis in (0, 1))
        tile = row * tf.shape(self.starts[1])[0] + column
        within = boxes - tf.tile(tf.gather(self.corners, tile), [1, 2])
        return tf.clip_by_value(within, 0, self.side), image * self.count + tile

    def _distances(self, points: tf.Tensor, axis: int) -> tf.Tensor:
        """Along one axis, from each point to the centre of each row or column of tiles."""
        return tf.abs(points[..., axis, None] - (tf.cast(self.starts[axis], tf.float32) + self.side / 2))
