"""Verifies at full resolution that one image is a resized, recompressed, flipped or rotated copy of another.

Similarity is not enough: two shots from a fixed camera differ by less than a JPEG differs from its source. But JPEG
changes each DCT coefficient of each 8 x 8 block by at most half of its quantisation step, which the file stores. So the
candidate source is resized, and must match every block within that bound. Sensor noise breaks the bound in many blocks,
and a scratch in a few.
"""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from striate.components.data import images, pixel_range
from striate.components.data.rasters import PLAIN, PixelFormat, Raster

BLOCK = 8
ROWS = 256
COSINES = np.cos(np.pi * np.outer(np.arange(BLOCK), np.arange(BLOCK) + 0.5) / BLOCK).astype(np.float32) / 2
COSINES[0] /= np.sqrt(2)
ORIENTATIONS = [None, *Image.Transpose]
FILTERS = [Image.Resampling[name] for name in ("BICUBIC", "LANCZOS", "BILINEAR", "BOX", "NEAREST", "HAMMING")]
# In grey levels. A coefficient's rounding error has a standard deviation of about 0.45.
ROUNDING = 1.6
GROSS = 4.0
MAX_UNEXPLAINED = 0.02  # the share of blocks that may exceed ROUNDING; none may exceed GROSS
FILTER_SLACK = 0.5  # of a block's standard deviation, for a resizing filter that is not one of FILTERS


def residual(source_file: bytes, copy_file: bytes, is_lenient: bool) -> float | None:
    """The mean squared residual, or None if the copy cannot have been made from the source.

    `is_lenient` allows for an unknown resampling filter. Use it only for pairs that resemble no other image.
    """
    pixels = _own_format(source_file)
    source, copy = (images.decode(file, pixels=pixels) for file in (source_file, copy_file))
    if source.raster and copy.raster and source.raster.values.shape[2] != copy.raster.values.shape[2]:
        return None
    target, steps = _stored_brightness(copy)
    turned = _best_turn(source.image, target)
    is_resized = turned.size != target.size
    if not (is_resized or source.is_lossy or copy.is_lossy):
        is_plain = not (source.raster or copy.raster)  # the 8-bit rendering of a raster may hide a difference
        return 0.0 if is_plain and turned.tobytes() == _unturned(copy).tobytes() else None
    wanted = np.asarray(target)
    slack = FILTER_SLACK if is_lenient and is_resized else 0
    for resized in _resizings(turned, target.size):
        candidate = np.asarray(resized.convert("L"))
        if _explains(candidate, wanted, steps, slack):
            return float(np.square(candidate[::2, ::2].astype(np.float32) - wanted[::2, ::2]).mean())
    return None


def _own_format(data: bytes) -> PixelFormat:
    stored = images.open_stored(data)
    if isinstance(stored, Raster) and stored.is_deep and (extents := pixel_range.extents(stored, None)):
        return PixelFormat(None, *pixel_range.common_range([extents]))
    return PLAIN


def _unturned(photo: images.Photo) -> Image.Image:
    """The image in its stored orientation, with EXIF rotation undone."""
    return images.upright(photo.image, {6: 8, 8: 6}.get(photo.orientation, photo.orientation))


def _stored_brightness(photo: images.Photo) -> tuple[Image.Image, np.ndarray]:
    """The stored luma channel and its quantisation steps, which are zero unless it is a JPEG."""
    if not photo.is_lossy or (jpeg := images.open_image(photo.data)).mode == "CMYK":
        return _unturned(photo).convert("L"), np.zeros((BLOCK, BLOCK), np.float32)
    jpeg.draft("L", None)  # the channel itself, with no round trip through RGB
    steps = np.reshape(jpeg.quantization[0], (BLOCK, BLOCK)).astype(np.float32)  # type: ignore[attr-defined]
    return jpeg.convert("L"), steps


def _best_turn(source: Image.Image, target: Image.Image) -> Image.Image:
    small, wanted = (image.convert("L").resize((32, 32), Image.Resampling.BILINEAR) for image in (source, target))

    def error(turn: Image.Transpose | None) -> float:
        return float(np.square(np.asarray(small if turn is None else small.transpose(turn), float) - wanted).mean())

    turn = min(ORIENTATIONS, key=error)
    return source if turn is None else source.transpose(turn)


def _resizings(source: Image.Image, size: images.Size) -> Iterator[Image.Image]:
    if source.size == size:
        yield source
        return
    yield from (source.resize(size, kind) for kind in FILTERS)
    # Without antialiasing, as OpenCV and TensorFlow resize by default.
    scale = (source.width / size[0], 0, 0, 0, source.height / size[1], 0)
    for kind in (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC):
        yield source.transform(size, Image.Transform.AFFINE, scale, kind)
    yield source.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)  # as Pillow's thumbnails are made


def _explains(made: np.ndarray, target: np.ndarray, steps: np.ndarray, slack: float) -> bool:
    error_budget = MAX_UNEXPLAINED * target.size / BLOCK**2
    for top in range(0, len(target), ROWS):
        wanted, own = (_blocks(image[top : top + ROWS]) for image in (target, made))
        errors = np.abs(COSINES @ (own - wanted) @ COSINES.T)
        errors[..., 0, 0] -= BLOCK / 2 if slack else 0  # some libraries round down, which darkens by half a level
        # The bound does not hold where the decoder has clipped, or the encoder has padded.
        is_loose = (wanted.min((2, 3)) == 0) | (wanted.max((2, 3)) == 255)
        is_loose[:, -1] |= bool(target.shape[1] % BLOCK)
        is_loose[-1] |= bool(len(target[top : top + ROWS]) % BLOCK)
        allowed = np.where(is_loose[..., None, None], 1.5 * steps + steps.mean() / 2, steps / 2)
        excess = (errors - allowed).max((2, 3))
        texture = slack * own.std((2, 3))
        if steps.any():  # rounding in a flat block can break the bound; compressing it again gives the same pixels
            excess[(_blocks(_compressed(made[top : top + ROWS], steps)) == wanted).all((2, 3))] = 0
        error_budget -= np.count_nonzero(excess > ROUNDING + texture)
        if error_budget < 0 or (excess > GROSS + 3 * texture).any():
            return False
    return True


def _compressed(grey: np.ndarray, steps: np.ndarray) -> np.ndarray:
    Image.fromarray(grey).save(file := io.BytesIO(), "JPEG", qtables=[steps.astype(int).ravel().tolist()])
    return np.asarray(Image.open(file))


def _blocks(rows: np.ndarray) -> np.ndarray:
    """[rows, columns, 8, 8], padded as a JPEG encoder pads."""
    padded = np.pad(rows, [(0, -length % BLOCK) for length in rows.shape], "edge").astype(np.float32)
    return padded.reshape(len(padded) // BLOCK, BLOCK, -1, BLOCK).swapaxes(1, 2)
