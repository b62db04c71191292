"""The one decoder behind training, evaluation and prediction, and the encoder for stored images."""

import hashlib
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from striate.components.storage import opened

MAX_PIXELS = 150_000_000
HASHED_ROWS = 256  # at a time, so that a large image is never copied whole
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
    """Says why, to follow the file's name."""


@dataclass(frozen=True)
class Photo:
    image: Image.Image  # upright, 8-bit RGB
    size: Size  # upright, before any shrinking
    orientation: int
    is_verbatim: bool  # any JPEG decoder gives `image` from `data`
    is_lossy: bool
    data: bytes  # the file
    others: tuple[Image.Image, ...] = ()  # further views of the scene, such as a stereo pair's right one

    def cropped(self, box: tuple[int, int, int, int]) -> list["Photo"]:
        """A part of each view, to be stored."""
        views = (view.crop(box) for view in (self.image, *self.others))
        return [replace(self, image=view, others=(), is_verbatim=False) for view in views]

    def whole(self) -> Image.Image:
        """The image before any shrinking."""
        return self.image if self.image.size == self.size else decode(self.data).image

    def batches(self) -> list[np.ndarray]:
        """uint8 [1, H, W, 3] for each view."""
        return [np.asarray(view)[None] for view in (self.image, *self.others)]

    def encoded(self) -> bytes:
        """The image as a record stores it. Lossless images that were not shrunk stay lossless."""
        if self.is_verbatim:
            return self.data
        return to_bytes(self.image, "JPEG" if self.is_lossy else "PNG")


def open_image(data: bytes | BinaryIO, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Reads the header only."""
    try:
        image = Image.open(io.BytesIO(data) if isinstance(data, bytes) else data, formats=FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableImage(f"it has more than {max_pixels:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableImage(
            f"it is not an 8- or 16-bit {', '.join(FORMATS)} image" if data else "it is empty"
        ) from None
    except Exception as error:  # Pillow's parsers raise many types
        raise UnreadableImage(f"it is damaged ({error})") from None
    if image.width * image.height > max_pixels:
        raise UnreadableImage(f"it has more than {max_pixels:,} pixels")
    return image


def loaded(image: Image.Image) -> Image.Image:
    try:
        image.load()
    except Exception as error:
        raise UnreadableImage(f"it is damaged ({error})") from None
    return image


def orientation_of(image: Image.Image) -> int:
    """The EXIF turn that is still to be applied. Pillow turns TIFFs itself."""
    if image.format == "TIFF" or "exif" not in image.info:
        return 1
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a photo with broken EXIF as it is stored
        return 1
    return orientation if orientation in UPRIGHT else 1


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image


def turned(size: Size, orientation: int) -> Size:
    return size[::-1] if orientation >= 5 else size


def decode(data: bytes, shrink: Callable[[Size], Size] | None = None, max_pixels: int = MAX_PIXELS) -> Photo:
    """`shrink` maps the upright size to the size wanted. JPEGs are then decoded at a reduced scale."""
    image = open_image(data, max_pixels)
    orientation, stored_size, is_jpeg = orientation_of(image), image.size, image.format in ("JPEG", "MPO")
    size = turned(stored_size, orientation)
    wanted = turned(shrink(size), orientation) if shrink else stored_size
    is_plain = image.mode in ("RGB", "L") and "jfif" in image.info and data.endswith(b"\xff\xd9")
    is_shrunk = wanted != stored_size
    draft = image.draft(None, wanted) if is_shrunk else None
    image = _as_rgb(loaded(image))
    if is_shrunk:
        image = image.resize(wanted, Image.Resampling.BILINEAR, box=draft[1] if draft else None)
    is_verbatim = is_jpeg and is_plain and orientation == 1 and not is_shrunk
    return Photo(upright(image, orientation), size, orientation, is_verbatim, is_jpeg or is_shrunk, data)


def decode_reduced(data: bytes, enough: Callable[[Size], Size], max_pixels: int = MAX_PIXELS) -> Photo:
    """A JPEG at a half, a quarter or an eighth, which its decoder gives cheaply, as far as that leaves `enough`."""

    def shrink(size: Size) -> Size:
        spare = min(side // needed for side, needed in zip(size, enough(size), strict=True))
        factor = next((factor for factor in (8, 4, 2) if factor <= spare), 1)
        return size[0] // factor, size[1] // factor

    return decode(data, shrink if data.startswith(b"\xff\xd8") else None, max_pixels)


def pixel_hash(photo: Photo) -> str:
    """Equal for files that hold the same upright pixels, whatever their format and metadata. Takes a whole photo."""
    image = photo.image
    if not photo.is_lossy and _is_deep(stored := open_image(photo.data)):  # 8 bits would merge distinct images
        image = upright(Image.fromarray(np.asarray(loaded(stored), dtype=np.float32)), photo.orientation)
    hashed = hashlib.sha256(f"{image.width} x {image.height}".encode())
    for top in range(0, image.height, HASHED_ROWS):
        hashed.update(image.crop((0, top, image.width, min(top + HASHED_ROWS, image.height))).tobytes())
    return hashed.hexdigest()[:32]


def header(path: str) -> tuple[Size, int] | None:
    """The upright size and the orientation, without decoding. None if the file is unreadable."""
    try:
        with Path(path).open("rb") as file:
            image = open_image(file)
            return turned(image.size, orientation_of(image)), orientation_of(image)
    except (OSError, UnreadableImage):
        return None


def read(*views: str | Path, side: int | None = None) -> Photo:
    """Shrunk, if need be, to a longer side of `side`."""
    return together([decode(contents(path), (lambda size: within(size, side)) if side else None) for path in views])


def together(views: list[Photo]) -> Photo:
    if sizes := [view.size for view in views if view.size != views[0].size]:
        raise UnreadableImage("its views differ in size, {} x {} and {} x {}".format(*views[0].size, *sizes[0]))
    return replace(views[0], others=tuple(view.image for view in views[1:]))


def contents(path: str | Path) -> bytes:
    try:
        with opened(str(path), "rb") as file:
            return file.read()
    except OSError as error:
        raise UnreadableImage(f"it cannot be opened ({error.strerror or type(error).__name__})") from None


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _as_rgb(image: Image.Image) -> Image.Image:
    if _is_deep(image):  # Pillow would clip these to 255
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 65535 if image.mode != "F" else next((top for top in (1, 255) if values.max() <= top), 65535)
        image = Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_bytes(image: Image.Image, kind: str, quality: int = 92) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **({"quality": quality} if kind == "JPEG" else {"compress_level": 1}))
    return buffer.getvalue()


def scaled(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def for_square(size: Size, input_side: int) -> Size:
    """The size to store for a network that squeezes it to a square: a little larger, so that crops stay sharp."""
    side = round(input_side * 8 / 7)
    if min(size) <= 1.5 * side and max(size) <= 3 * side:
        return size  # near enough: keeping the file is faster than encoding it again, and loses nothing
    width, height = scaled(size, min(1, side / min(size)))
    return min(width, 3 * side), min(height, 3 * side)


def within(size: Size, side: int) -> Size:
    """The size, shrunk if need be so that its longer side is at most `side`."""
    return scaled(size, min(1, side / max(size)))
