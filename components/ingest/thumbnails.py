"""Thumbnails, pixel hashes and format details, from decoding each image once."""

import contextlib
import functools
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from striate.components.core import parallel
from striate.components.data import images
from striate.components.data.rasters import OWN_RANGE, TIFF_SIGNATURES

COARSE = 12  # the side of every image's thumbnail
FINE = 32  # the side of the larger thumbnail that is made on demand
OVERSAMPLE = 4
CELL_ROWS = 24
FINE_GAIN = 256
CHUNK = 16  # images a thread takes at a time


@dataclass(frozen=True)
class Thumbnails:
    """A row for each distinct file."""

    hashes: np.ndarray  # of the files, sorted
    pixel_hashes: np.ndarray  # an unreadable image has its file's hash
    pixels: np.ndarray  # uint8 [N, COARSE, COARSE, 3]
    sizes: np.ndarray  # [N, 2]; zero for an unreadable image
    encoders: np.ndarray  # a checksum of a JPEG's quantisation tables; zero for other files
    bands: np.ndarray  # zero for an ordinary 8-bit image
    types: np.ndarray  # NumPy's kind of value, `u`, `i` or `f`, for more than 8 bits; otherwise empty
    is_rgb: np.ndarray  # the file names its first three bands as colours
    alphas: np.ndarray  # the share of a band marked as alpha that is neither clear nor opaque; NaN without one

    @classmethod
    def blank(cls, hashes: list[str]) -> Self:
        count = len(hashes)
        names = np.array(hashes, "U32")
        return cls(
            hashes=names,
            pixel_hashes=names.copy(),
            pixels=np.zeros((count, COARSE, COARSE, 3), np.uint8),
            sizes=np.zeros((count, 2), int),
            encoders=np.zeros(count, np.uint32),
            bands=np.zeros(count, int),
            types=np.zeros(count, "U1"),
            is_rgb=np.zeros(count, bool),
            alphas=np.full(count, np.nan),
        )

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Releases up to 0.3.0 stored only the hashes, pixels and sizes."""
        with np.load(path) as stored:
            return cls(**vars(cls.blank(stored["hashes"].tolist())) | dict(stored))


def of_files(paths: dict[str, str], earlier: Thumbnails | None) -> Thumbnails:
    """`paths` are by file hash. Those among the `earlier` ones are not decoded again."""
    table = Thumbnails.blank(sorted(paths))
    if earlier:
        _, here, there = np.intersect1d(table.hashes, earlier.hashes, assume_unique=True, return_indices=True)
        for column in fields(table):
            getattr(table, column.name)[here] = getattr(earlier, column.name)[there]
    wanted = np.flatnonzero(table.sizes[:, 0] == 0)

    def fill(indexes: np.ndarray) -> None:
        for index in indexes:
            with contextlib.suppress(images.UnreadableImage):
                _describe(images.contents(paths[table.hashes[index]]), table, index)

    list(parallel.parallel_map(fill, np.array_split(wanted, max(len(wanted) // CHUNK, min(len(wanted), 2 * CHUNK), 1))))
    return table


def _describe(data: bytes, table: Thumbnails, index: int) -> None:
    raster = None
    if jpeg := _decoded_jpeg(data):
        pixels, table.encoders[index] = jpeg
    else:
        photo = images.decode(data, pixels=OWN_RANGE)
        pixels = np.asarray(photo.image)
        raster = photo.raster
    table.pixels[index] = _coarse(pixels)
    table.sizes[index] = pixels.shape[1::-1]
    # Hash a raster's stored values, since distinct rasters can have the same 8-bit rendering.
    table.pixel_hashes[index] = _hash(_upright(raster.values, raster.orientation) if raster else pixels)
    if raster:
        table.bands[index] = raster.values.shape[2]
        table.types[index] = raster.values.dtype.kind if raster.is_deep else ""
        table.is_rgb[index] = raster.is_rgb
    if raster and raster.has_alpha:
        alpha = raster.values[::4, ::4, -1]
        opaque = np.iinfo(alpha.dtype).max if alpha.dtype.kind == "u" else alpha.max()
        is_soft = (alpha != 0) & (alpha != opaque) & (alpha != 255)
        table.alphas[index] = is_soft.mean() if data.startswith(TIFF_SIGNATURES) else 0  # a PNG's is always alpha


def _coarse(pixels: np.ndarray) -> np.ndarray:
    """Area-averages each cell from a sample of its rows. Pillow would need several calls, which stall the threads."""
    rows, weights = _sampling(*pixels.shape[:2])
    sums = pixels[rows].reshape(COARSE, CELL_ROWS, -1, 3).sum(1, dtype=np.uint16)
    return (weights @ sums.astype(np.float32)).round()


@functools.lru_cache(256)
def _sampling(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to take, and each column's weight in each cell [COARSE, width]."""
    rows = (np.arange(COARSE * CELL_ROWS) + 0.5) * height / (COARSE * CELL_ROWS)
    covered = (np.linspace(0, width, COARSE + 1)[:, None] - np.arange(width)).clip(0, 1)
    return rows.astype(int), np.diff(covered, axis=0).astype(np.float32) * (COARSE / width / CELL_ROWS)


def _decoded_jpeg(data: bytes) -> tuple[np.ndarray, int] | None:
    """The same pixels as `images.decode` gives, in half the time; and a checksum of the quantisation table."""
    import imagecodecs

    if not data.startswith(b"\xff\xd8") or (header := images.open_image(data)).mode not in ("RGB", "L"):
        return None
    try:
        pixels = imagecodecs.jpeg8_decode(data, outcolorspace="RGB")
    except imagecodecs.Jpeg8Error:
        return None
    return _upright(pixels, images.orientation_of(header)), hash(tuple(header.quantization.get(0, ()))) % 2**32  # type: ignore[attr-defined]


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    if orientation not in images.UPRIGHT:
        return values
    if values.dtype == np.uint8 and values.shape[2] == 3:
        return np.asarray(images.upright(Image.fromarray(values), orientation))
    bands = (Image.fromarray(band.astype(np.float32)) for band in np.moveaxis(values, 2, 0))
    return np.dstack([np.asarray(images.upright(band, orientation)) for band in bands]).astype(values.dtype)


def _hash(values: np.ndarray) -> str:
    """Equal for files that hold the same upright pixels, whatever their format and metadata."""
    import xxhash

    hashed = xxhash.xxh3_128(f"{values.shape} {values.dtype.kind}{values.itemsize}".encode())
    hashed.update(np.ascontiguousarray(values).data)
    return hashed.hexdigest()


def fine(path: str) -> np.ndarray:
    """uint16 [FINE, FINE] of FINE_GAIN times the grey level, which is precise enough to hold a sensor's noise."""
    try:
        grey = images.read(path, pixels=OWN_RANGE).image.convert("L")
    except images.UnreadableImage:
        return np.zeros((FINE, FINE), np.uint16)
    small = grey.resize((OVERSAMPLE * FINE,) * 2, Image.Resampling.BILINEAR) if min(grey.size) > 16 * FINE else grey
    levels = np.asarray(small.convert("F").resize((FINE, FINE), Image.Resampling.BILINEAR))
    return (levels * FINE_GAIN).astype(np.uint16)
