"""Estimates the value range of a data set's 16-bit and float images from all the training images."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from striate.components.data.rasters import Raster

HOT_PIXELS = 1e-4  # the share at each end of an image that may be clipped
ODD_IMAGES = 0.02  # and the share of images, such as a flat field or one with the sun in it
MAX_SAMPLE = 1_000_000  # pixels of an image
STEPS = 16  # the range is rounded outward to 1/STEPS of a power of two, so that new images seldom change it


class Extent(NamedTuple):
    """The range of one channel of one image, with and without its min and max, which may be fill values."""

    least: float
    low: float
    inner_low: float  # without the pixels at `least` and `most`; NaN if there are no others
    inner_high: float
    high: float
    most: float


def extents(raster: Raster, bands: list[int] | None) -> list[Extent]:
    """One extent for each of three channels. Empty if no pixel has data."""
    channels = raster.channels(bands)
    step = math.isqrt(channels[..., 0].size // MAX_SAMPLE) + 1
    by_channel = []
    for channel in np.moveaxis(channels[::step, ::step], 2, 0):
        values = np.sort(channel[raster.is_valid(channel)])
        if not values.size:
            return []
        inner = values[values.searchsorted(values[0], "right") : values.searchsorted(values[-1])]
        low, high = _without_hot_pixels(values)
        by_channel.append(Extent(float(values[0]), low, *_without_hot_pixels(inner), high, float(values[-1])))
    return by_channel * (3 // len(by_channel))


def _without_hot_pixels(ordered: np.ndarray) -> tuple[float, float]:
    cut = int(HOT_PIXELS * ordered.size)
    return (float(ordered[cut]), float(ordered[-1 - cut])) if ordered.size else (math.nan, math.nan)


def concatenate(lists: Iterable[list[list[Extent]]]) -> list[list[Extent]]:
    """The Beam combiner. An image adds 18 numbers."""
    return [image for images in lists for image in images]


def common_range(images: list[list[Extent]]) -> tuple[list[float], list[float]]:
    """Each channel's low and high. They share one range, which keeps colours true, unless that would flatten one."""
    ranges = np.array([_range_of(channel) for channel in np.array(images).transpose(1, 2, 0)])
    shared = np.array([ranges[:, 0].min(), ranges[:, 1].max()])
    if np.ptp(ranges, axis=1).min() >= np.ptp(shared) / 4:
        ranges[:] = shared
    rounded = [_rounded_outward(low, high) for low, high in ranges.tolist()]
    return [low for low, _ in rounded], [high for _, high in rounded]


def _range_of(columns: np.ndarray) -> tuple[float, float]:
    """`columns` are the fields of Extent, each with a value for every image."""
    least, lows, inner_lows, inner_highs, highs, most = (np.asarray(column) for column in columns)
    low, high = _usual(lows, highs)
    inner_lows = np.where(least == least.min(), inner_lows, lows)
    inner_highs = np.where(most == most.max(), inner_highs, highs)
    has_inner = np.isfinite(inner_lows) & np.isfinite(inner_highs)
    if not has_inner.any():
        return low, high
    # An outlier further from the other values than their whole span is a fill value, such as -9999, or a dead pixel.
    inner_low, inner_high = _usual(inner_lows[has_inner], inner_highs[has_inner])
    span = inner_high - inner_low
    if 0 < span < inner_low - low:
        low = inner_low - span / STEPS  # so that the fill stays darker than the data
    if 0 < span < high - inner_high:
        high = inner_high + span / STEPS
    return low, high


def _usual(lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
    low = np.quantile(lows, ODD_IMAGES, method="lower")
    return float(low), float(np.quantile(highs, 1 - ODD_IMAGES, method="higher"))


def _rounded_outward(low: float, high: float) -> tuple[float, float]:
    step = 2.0 ** math.floor(math.log2(high - low)) / STEPS if high > low else 1.0
    low = math.floor(low / step) * step
    return low, max(math.ceil(high / step) * step, low + step)
