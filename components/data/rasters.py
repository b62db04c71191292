"""16-bit, float and multi-band images, which Pillow would truncate or blend."""

import io
import math
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_SIGNATURE = b"\x89PNG"
PNG_DEPTH_OFFSET = 24
BYTES_A_PIXEL = 8  # an image may take this much memory for each pixel of the limit
ROWS = 256  # at a time, so that no float copy of a large image is made


class TooLarge(ValueError):
    """The message names the limit that the image exceeds."""


@dataclass(frozen=True)
class PixelFormat:
    """How stored values become the 8-bit RGB that a model takes. It is decided once, and kept in the model."""

    bands: list[int] | None = None  # one or three, counted from 1. None takes the first, with alpha over white
    low: list[float] | None = None  # for each channel, the value that becomes 0; only for more than 8 bits
    high: list[float] | None = None  # and 255. None takes the range of the file's type


PLAIN = PixelFormat()
OWN_RANGE = PixelFormat(low=[], high=[])  # each image by its own percentiles: for thumbnails, never for a model


@dataclass(frozen=True)
class Raster:
    values: np.ndarray  # [H, W, bands], as stored
    orientation: int = 1
    is_rgb: bool = False  # the file says that its first three bands are red, green and blue
    has_alpha: bool = False  # and that its last is transparency
    no_data: float | None = None

    @property
    def is_deep(self) -> bool:
        return self.values.dtype != np.uint8

    def channels(self, bands: list[int] | None) -> np.ndarray:
        """[H, W, 1 or 3]."""
        count = self.values.shape[2]
        if bands and max(bands) <= count:
            return self.values[..., [band - 1 for band in bands]]
        if bands and not (count == 1 and max(bands) <= 3):  # a grey image among colour ones
            raise ValueError(f"it has {count} bands, and band {max(bands)} is wanted")
        return self.values[..., : 3 if self.is_rgb else 1]

    def is_valid(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) if self.no_data is None else np.isfinite(values) & (values != self.no_data)

    def rendered(self, pixels: PixelFormat) -> Image.Image:
        """Mode RGB, or RGBA if it has transparency. Pixels without data are black."""
        channels = self.channels(pixels.bands)
        if self.is_deep:
            channels = self._scaled(channels, *self._range(channels, pixels))
        image = Image.fromarray(channels if channels.shape[2] == 3 else channels[..., 0]).convert("RGB")
        if self.has_alpha and not pixels.bands:
            alpha = self.values[..., -1:]
            image.putalpha(Image.fromarray(self._scaled(alpha, 0, self._white(alpha))[..., 0]))
        return image

    def _range(self, channels: np.ndarray, pixels: PixelFormat) -> tuple[Any, Any]:
        if pixels == OWN_RANGE:
            step = math.isqrt(channels.size) // 256 + 1
            sample = channels[::step, ::step]
            valid = sample[self.is_valid(sample)]
            return tuple(np.percentile(valid, [1, 99])) if valid.size else (0, 1)
        if pixels.low and pixels.high:
            return pixels.low[: channels.shape[2]], pixels.high[: channels.shape[2]]
        return 0, self._white(channels)

    def _white(self, values: np.ndarray) -> int:
        if values.dtype.kind != "f":
            return 65535 if self.is_deep else 255
        brightest = values.max(where=np.isfinite(values), initial=0)
        return next((white for white in (1, 255) if brightest <= white), 65535)

    def _scaled(self, channels: np.ndarray, low: Any, high: Any) -> np.ndarray:
        low = np.asarray(low, np.float32)
        scale = 255 / np.maximum(np.asarray(high, np.float32) - low, np.float32(1e-30))
        scaled = np.empty(channels.shape, np.uint8)
        for top in range(0, len(channels), ROWS):
            rows = channels[top : top + ROWS]
            with np.errstate(all="ignore"):
                levels = (rows.astype(np.float32) - low) * scale
            if rows.dtype.kind == "f" or self.no_data is not None:
                levels[~self.is_valid(rows)] = 0
            scaled[top : top + ROWS] = np.rint(levels.clip(0, 255))
        return scaled


def is_deep_png(data: bytes) -> bool:
    return data.startswith(PNG_SIGNATURE) and data[PNG_DEPTH_OFFSET : PNG_DEPTH_OFFSET + 1] == b"\x10"


def from_png(data: bytes, orientation: int) -> Raster:
    import imagecodecs

    values = np.atleast_3d(imagecodecs.png_decode(data))
    return Raster(values, orientation, is_rgb=values.shape[2] >= 3, has_alpha=values.shape[2] in (2, 4))


def tiff_header(file: BinaryIO) -> tuple[tuple[int, int], int]:
    """The stored width and height, and the orientation."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        return (page.imagewidth, page.imagelength), int(page.tags.valueof("Orientation", 1))


def from_tiff(data: bytes, max_pixels: int) -> Raster | None:
    """None for a plain 8-bit or other image left to Pillow. Grey pages of one size are bands; others are skipped."""
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        first = tiff.pages.first
        if first.photometric not in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB) or first.bitspersample < 8:
            return None
        pages: list[Any] = [first]
        if first.samplesperpixel == 1:
            pages = [page for page in tiff.pages if (page.shape, page.dtype) == (first.shape, first.dtype)]
        is_rgb = first.photometric == kinds.RGB
        bands = len(pages) * first.samplesperpixel
        if first.dtype == np.uint8 and bands == (3 if is_rgb else 1):
            return None
        if first.imagewidth * first.imagelength > max_pixels:
            raise TooLarge(f"it has more than {max_pixels:,} pixels")
        if len(pages) * first.nbytes > BYTES_A_PIXEL * max_pixels:
            raise TooLarge(f"its bands take more than {BYTES_A_PIXEL * max_pixels:,} bytes")
        # Unsqueezed, a page is [planes, depth, H, W, samples], and has its bands on the first or the last axis.
        planes = [plane[0] for page in pages for plane in page.asarray(squeeze=False, maxworkers=1)]
        values = np.concatenate(planes, axis=2) if len(planes) > 1 else planes[0]
        if values.dtype.kind not in "uif":
            raise ValueError(f"its values are of the type {values.dtype}")
        if first.photometric == kinds.MINISWHITE and values.dtype.kind == "u":
            values = (2**first.bitspersample - 1) - values
        no_data = first.tags.valueof("GDAL_NODATA")
        return Raster(
            values,
            int(first.tags.valueof("Orientation", 1)),
            is_rgb,
            has_alpha=bands == (4 if is_rgb else 2) and any(first.extrasamples),
            no_data=None if no_data is None else float(no_data),
        )
