"""The size at which an anomaly detector sees an image. The reader and the exported file share this arithmetic."""

from typing import Any

PATCH_PIXELS = 16
MAX_STRETCH = 2  # of one side, with the other shrunk to match; an image longer than 4:1 is squeezed to that


def patch_grid(size: Any, image_size: int, xp: Any) -> Any:
    """The height and width of about `image_size` squared pixels, in whole patches and in the image's own aspect.

    `size` is the image's float32 height and width. `xp` is `numpy` or `tensorflow`, as `size` is an array or a tensor.
    """
    stretch = xp.minimum(xp.maximum(xp.sqrt(size / size[::-1]), 1 / MAX_STRETCH), MAX_STRETCH)
    # A little over a half, so that an exact half is rounded alike by every runtime.
    return PATCH_PIXELS * xp.maximum(xp.floor(stretch * (image_size / PATCH_PIXELS) + 0.501), 2)
