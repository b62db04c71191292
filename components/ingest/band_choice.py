"""Chooses which bands of multi-band images the model sees, once for the whole data set."""

import numpy as np

from striate.components.core.files import some
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.rasters import PixelFormat
from striate.components.ingest.thumbnails import Thumbnails
from striate.configs.errors import InputError
from striate.configs.schema import Data

SOFT_ALPHA = 0.1  # a real alpha band is 0 or opaque nearly everywhere; an infrared band is not
MAX_GUESSED = 4  # bands; with more, as from a satellite, the first three are seldom red, green and blue


def pixel_format(decoded: Thumbnails, paths: dict[str, str], data: Data, log: ReadLog) -> PixelFormat:
    """The value range is left for preprocessing to measure, unless the config gives it."""

    def files(selected: np.ndarray) -> list[str]:
        return sorted(paths[content] for content in decoded.hashes[selected])

    floats = files(decoded.types == "f")
    integers = files(np.isin(decoded.types, ("u", "i")))
    if floats and integers and not data.pixel_range:
        raise InputError(
            f"{floats[0]} holds floats and {integers[0]} whole numbers, so they may be on different scales.",
            "Save them alike. If they share a scale, give it, as in data.pixel_range=[0,4095].",
        )
    low, high = ([value] * 3 for value in data.pixel_range) if data.pixel_range else (None, None)
    if data.bands:
        counts = np.where(decoded.bands > 1, decoded.bands, 4 if not decoded.bands.any() else 3)
        if short := files((counts < max(data.bands)) & (decoded.sizes[:, 0] > 0)):
            raise InputError(f"data.bands wants band {max(data.bands)}, which {some(short)} lack.", "Choose others.")
        return PixelFormat(data.bands, low, high)
    has_alpha = ~np.isnan(decoded.alphas)
    displayed_bands = np.where(decoded.is_rgb, 3, 1)
    if has_alpha.any() and np.mean(decoded.alphas[has_alpha]) < SOFT_ALPHA:
        displayed_bands[has_alpha] += 1
    if not (has_more := decoded.bands > displayed_bands).any():
        return PixelFormat(None, low, high)
    if unclear := files(has_more & ~decoded.is_rgb & ((decoded.bands < 3) | (decoded.bands > MAX_GUESSED))):
        raise InputError(
            f"{unclear[0]} has several bands or pages, and does not say which of them to look at.",
            "Choose one or three, counted from 1, as in data.bands=[4,3,2].",
        )
    message = (
        f"{has_more.sum()} images have up to {decoded.bands.max()} bands or pages: {some(files(has_more))}. "
        "Bands 1, 2 and 3 are read as red, green and blue, and no other is used. Choose others with data.bands."
    )
    log.report("bands", message, files(has_more))
    return PixelFormat([1, 2, 3], low, high)
