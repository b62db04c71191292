"""Where an image lies on a canvas, in whole pixels, so that its features can be looked up. Pairs are (y, x)."""

from typing import NamedTuple, Self

import numpy as np

Pair = tuple[int, int]


class Placement(NamedTuple):
    """The image is resized to `extent` and put at `shift`. Then the canvas is mirrored, if `flip`."""

    canvas: Pair
    extent: Pair
    shift: Pair = (0, 0)
    flip: bool = False

    def crop(self, corner: Pair, size: Pair) -> Self:
        """The part of the finished canvas that starts at `corner`."""
        left = self.canvas[1] - size[1] - corner[1] if self.flip else corner[1]
        return self._replace(canvas=size, shift=(self.shift[0] - corner[0], self.shift[1] - left))

    def as_array(self) -> np.ndarray:
        """All but the canvas, which is static in a graph. `augment.placed_view` reads it."""
        return np.array([*self.extent, *self.shift, self.flip], np.float32)


def whole_pixels(pair: object) -> Pair:
    y, x = np.rint(np.asarray(pair)).astype(int).tolist()
    return y, x
