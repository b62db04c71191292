"""Mask files as arrays of codes: an index, or a colour packed as 0xRRGGBB."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from striate.components.data import images
from striate.components.data.rasters import PLAIN, Raster
from striate.configs.errors import InputError

NO_DATA = 2**24  # stands for negative values and NaN, and is no colour's code
FEW_VALUES = 8  # a mask with more distinct values is checked for blur
BLUR_CURE = "Export masks as PNG from the labelling tool, never as JPEG, and resize them only by nearest neighbour."


@dataclass(frozen=True)
class MaskFile:
    values: np.ndarray  # [H, W] of grey levels, palette indexes or packed colours
    palette: np.ndarray | None  # packed colours by index
    is_colour: bool
    is_lossy: bool

    def colours(self) -> np.ndarray:
        if self.palette is not None:
            return self.palette[self.values]
        return self.values if self.is_colour else self._greys()

    def _greys(self) -> np.ndarray:
        return np.where(self.values > 255, NO_DATA, self.values.astype(np.uint32) * 0x010101)


def decode(data: bytes) -> MaskFile:
    image = images.open_stored(data)
    if isinstance(image, Raster):
        if image.is_deep:
            return _from_deep(image)
        image = images.open_image(data)
    is_lossy = image.format in ("JPEG", "MPO")
    image = images.upright(images.load_pixels(image), images.orientation_of(image))
    if image.mode in ("P", "PA"):
        palette = np.zeros(256, np.uint32)
        listed = pack_rgb(np.array(image.getpalette() or [], np.uint8).reshape(-1, 3))
        palette[: len(listed)] = listed
        return MaskFile(np.asarray(image.getchannel(0)), palette, False, is_lossy)
    pixels = np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGBA"))
    if pixels.ndim == 3:
        pixels = pixels[..., :3] * (pixels[..., 3:] > 0)  # transparent pixels become black
        if (pixels[..., 0] != pixels[..., 1]).any() or (pixels[..., 1] != pixels[..., 2]).any():
            return MaskFile(pack_rgb(pixels), None, True, is_lossy)
        pixels = pixels[..., 0]
    return MaskFile(pixels, None, False, is_lossy)


def _from_deep(raster: Raster) -> MaskFile:
    values = raster.values[..., 0]
    first = raster.values[..., :1]
    if raster.is_rgb and (raster.values[..., :3] != first).any():
        colours = images.upright(raster.rendered(PLAIN).convert("RGB"), raster.orientation)
        return MaskFile(pack_rgb(np.asarray(colours)), None, True, False)
    has_data = raster.is_valid(values) & (values >= 0)
    codes = np.where(has_data, values, 0)
    if (codes % 1).any() or codes.max() >= NO_DATA:
        raise images.UnreadableImage(f"it holds values that are not whole numbers below {NO_DATA:,}")
    codes = np.where(has_data, codes.astype(np.int32), NO_DATA)
    return MaskFile(np.asarray(images.upright(Image.fromarray(codes), raster.orientation)), None, False, False)


def read(path: str | Path) -> MaskFile:
    return decode(images.contents(path))


def align_to_image(codes: np.ndarray, size: images.Size, orientation: int, paths: dict[str, str]) -> np.ndarray:
    """Aligns the mask with the upright image of `size`. One drawn before EXIF rotation is rotated to match."""
    own = (codes.shape[1], codes.shape[0])
    if own == size:
        return codes
    if images.oriented_size(own, orientation) == size:
        return np.asarray(images.upright(Image.fromarray(codes.astype(np.int32)), orientation))
    raise InputError(
        f"{paths['mask']} is {own[0]} x {own[1]}, but its image {paths['image']} is {size[0]} x {size[1]}.",
        "Export the mask again at the image's size, or resize it by nearest neighbour.",
    )


def pack_rgb(rgb: np.ndarray) -> np.ndarray:
    return (rgb[..., 0].astype(np.uint32) << 16) | (rgb[..., 1].astype(np.uint32) << 8) | rgb[..., 2]


def unpack_rgb(code: int) -> list[int]:
    return [code >> 16, (code >> 8) & 255, code & 255]


def distinct(codes: np.ndarray) -> np.ndarray:
    """The sorted unique codes. Masks are mostly long runs, so only the first code of each run is read."""
    flat = codes.ravel()
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))


def solid(codes: np.ndarray) -> np.ndarray:
    """The codes that survive a 4-neighbour erosion. Codes made by blur occur only in thin lines along edges."""
    centre = codes[1:-1, 1:-1]
    around = (codes[:-2, 1:-1], codes[2:, 1:-1], codes[1:-1, :-2], codes[1:-1, 2:])
    inside = centre[np.logical_and.reduce([centre == side for side in around])]
    return distinct(inside if inside.size else codes)


def is_blurred(mask: MaskFile, values: np.ndarray) -> bool:
    """`values` are the mask's unique values."""
    if mask.is_lossy or len(values) <= FEW_VALUES:
        return mask.is_lossy
    return len(solid(mask.values)) < len(values) / 2
