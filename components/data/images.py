"""The one decoder behind training, evaluation and prediction, and the encoder for stored images."""

import contextlib
import errno
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from striate.components.core.storage import opened
from striate.components.data import rasters
from striate.components.data.rasters import OWN_RANGE, PLAIN, PixelFormat, Raster
from striate.configs.errors import ReadFault

MAX_PIXELS = 150_000_000
NO_SUCH_FILE = (errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Size = tuple[int, int]  # width, height

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit here


class UnreadableImage(Exception):
    """The message gives the reason, and is printed after the file's name."""


@dataclass(frozen=True)
class Photo:
    image: Image.Image  # upright, 8-bit RGB
    size: Size  # upright, before any shrinking
    orientation: int
    is_verbatim: bool  # any JPEG decoder gives `image` from `data`
    is_lossy: bool
    data: bytes  # the file
    others: tuple[Image.Image, ...] = ()  # further views of the scene, such as a stereo pair's right one
    pixels: PixelFormat = PLAIN  # the format that `image` was rendered with
    raster: Raster | None = None  # the stored values, if there is more to them than 8-bit RGB

    def cropped(self, box: tuple[int, int, int, int]) -> list[Photo]:
        """A crop of each view, for storing."""
        views = (view.crop(box) for view in (self.image, *self.others))
        return [replace(self, image=view, others=(), is_verbatim=False) for view in views]

    def whole(self) -> Image.Image:
        """The image before any shrinking."""
        return self.image if self.image.size == self.size else decode(self.data, pixels=self.pixels).image

    def batches(self) -> list[np.ndarray]:
        """uint8 [1, H, W, 3] for each view."""
        return [np.asarray(view)[None] for view in (self.image, *self.others)]

    def encoded(self) -> bytes:
        """The image as a record stores it. Lossless images that were not shrunk stay lossless."""
        if self.is_verbatim:
            return self.data
        return to_bytes(self.image, "JPEG" if self.is_lossy else "PNG")


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    """Decoders raise many types for a bad file. Running out of memory is not the file's fault."""
    try:
        yield
    except MemoryError, UnreadableImage:
        raise
    except rasters.TooLarge as error:
        raise UnreadableImage(str(error)) from None
    except Exception as error:
        raise UnreadableImage(f"it is damaged ({error})") from None


def open_image(data: bytes | BinaryIO, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Reads the header only."""
    with _decoding():
        try:
            image = Image.open(io.BytesIO(data) if isinstance(data, bytes) else data, formats=FORMATS)
        except Image.DecompressionBombError:
            raise UnreadableImage(f"it has more than {max_pixels:,} pixels") from None
        except UnidentifiedImageError:
            raise UnreadableImage(f"it is not a {', '.join(FORMATS)} image" if data else "it is empty") from None
    if image.width * image.height > max_pixels:
        raise UnreadableImage(f"it has more than {max_pixels:,} pixels")
    return image


def load_pixels(image: Image.Image) -> Image.Image:
    with _decoding():
        image.load()
    return image


def open_stored(data: bytes, max_pixels: int = MAX_PIXELS, by_band: bool = False) -> Raster | Image.Image:
    """A Raster if Pillow would lose depth or bands, or if `by_band`; otherwise a lazily loaded Pillow image."""
    with _decoding():
        if data.startswith(rasters.TIFF_SIGNATURES) and (raster := rasters.from_tiff(data, max_pixels)):
            return raster
        image = open_image(data, max_pixels)
        if rasters.is_deep_png(data):
            return rasters.from_png(data, orientation_of(image))
        if image.mode.startswith(("I", "F")):
            return Raster(np.asarray(image)[..., None], orientation_of(image))
        if by_band:
            values = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
            return Raster(values, orientation_of(image), is_rgb=True)
        return image


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation that is still to be applied. Pillow rotates TIFFs itself."""
    if image.format == "TIFF" or "exif" not in image.info:
        return 1
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a photo with broken EXIF as it is stored
        return 1
    return orientation if orientation in UPRIGHT else 1


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image


def oriented_size(size: Size, orientation: int) -> Size:
    return size[::-1] if orientation >= 5 else size


def decode(
    data: bytes, shrink: Callable[[Size], Size] | None = None, max_pixels: int = MAX_PIXELS, pixels: PixelFormat = PLAIN
) -> Photo:
    """`shrink` maps the upright size to the size wanted. JPEGs are then decoded at a reduced scale."""
    stored = open_stored(data, max_pixels, by_band=pixels.bands is not None)
    if isinstance(stored, Raster):
        try:
            image = stored.rendered(pixels)
        except ValueError as error:
            raise UnreadableImage(str(error)) from None
        raster = stored
        orientation = stored.orientation if stored.orientation in UPRIGHT else 1
    else:
        image = stored
        raster = None
        orientation = orientation_of(stored)
    stored_size = image.size
    is_jpeg = image.format in ("JPEG", "MPO")
    size = oriented_size(stored_size, orientation)
    wanted = oriented_size(shrink(size), orientation) if shrink else stored_size
    is_plain = image.mode in ("RGB", "L") and "jfif" in image.info and data.endswith(b"\xff\xd9")
    is_shrunk = wanted != stored_size
    draft = image.draft(None, wanted) if is_shrunk else None
    image = _as_rgb(load_pixels(image))
    if is_shrunk:
        image = image.resize(wanted, Image.Resampling.BILINEAR, box=draft[1] if draft else None)
    is_verbatim = is_jpeg and is_plain and orientation == 1 and not is_shrunk
    return Photo(
        upright(image, orientation), size, orientation, is_verbatim, is_jpeg or is_shrunk, data, (), pixels, raster
    )


def decode_reduced(data: bytes, min_size: Callable[[Size], Size], max_pixels: int, pixels: PixelFormat) -> Photo:
    """Decodes a JPEG at 1/2, 1/4 or 1/8 scale, which is cheap, while staying at least `min_size`."""

    def shrink(size: Size) -> Size:
        spare = min(side // needed for side, needed in zip(size, min_size(size), strict=True))
        factor = next((factor for factor in (8, 4, 2) if factor <= spare), 1)
        return size[0] // factor, size[1] // factor

    return decode(data, shrink if data.startswith(b"\xff\xd8") else None, max_pixels, pixels)


def header(path: str) -> tuple[Size, int] | None:
    """The upright size and the orientation, without decoding. None if the file is missing or damaged."""
    with contextlib.suppress(UnreadableImage), file_of(path) as file:
        is_tiff = file.read(4) in rasters.TIFF_SIGNATURES
        file.seek(0)
        if is_tiff:
            with _decoding():
                size, orientation = rasters.tiff_header(file)
        else:
            image = open_image(file)
            size = image.size
            orientation = orientation_of(image)
        return oriented_size(size, orientation), orientation
    return None


def read(*views: str | Path, side: int | None = None, pixels: PixelFormat = PLAIN) -> Photo:
    """Shrunk, if need be, to a longer side of `side`."""
    shrink = (lambda size: within(size, side)) if side else None
    return combine_views([decode(contents(path), shrink, pixels=pixels) for path in views])


def preview(path: str | Path, side: int) -> Image.Image:
    """A thumbnail for display. 16-bit and float images are scaled by their own percentiles."""
    return read(path, side=side, pixels=OWN_RANGE).image


def combine_views(views: list[Photo]) -> Photo:
    if sizes := [view.size for view in views if view.size != views[0].size]:
        raise UnreadableImage("its views differ in size, {} x {} and {} x {}".format(*views[0].size, *sizes[0]))
    return replace(views[0], others=tuple(view.image for view in views[1:]))


@contextlib.contextmanager
def file_of(path: str | Path) -> Iterator[BinaryIO]:
    """A missing file counts as unreadable data. Any other I/O error may be transient, so it must not be cached."""
    try:
        with opened(str(path), "rb") as file:
            yield file  # type: ignore[misc]
    except OSError as error:
        if isinstance(error, FileNotFoundError) or error.errno in NO_SUCH_FILE:
            raise UnreadableImage("it is missing") from None
        raise ReadFault(path, error) from None


def contents(path: str | Path) -> bytes:
    with file_of(path) as file:
        return file.read()


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_bytes(image: Image.Image, kind: str, quality: int = 92) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **({"quality": quality} if kind == "JPEG" else {"compress_level": 1}))
    return buffer.getvalue()


def scale_size(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def for_square(size: Size, input_side: int) -> Size:
    """The size to store for a network that squeezes it to a square: a little larger, so that crops stay sharp."""
    side = round(input_side * 8 / 7)
    if min(size) <= 1.5 * side and max(size) <= 3 * side:
        return size  # near enough: keeping the file is faster than encoding it again, and loses nothing
    width, height = scale_size(size, min(1, side / min(size)))
    return min(width, 3 * side), min(height, 3 * side)


def within(size: Size, side: int) -> Size:
    """The size, shrunk if need be so that its longer side is at most `side`."""
    return scale_size(size, min(1, side / max(size)))
