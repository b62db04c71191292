"""Mask files as arrays of codes: an index, or a colour packed as 0xRRGGBB."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from striate.components import images
from striate.configs.errors import InputError


@dataclass(frozen=True)
class MaskFile:
    values: np.ndarray  # [H, W] of grey levels, palette indexes or packed colours
    palette: np.ndarray | None  # packed colours by index
    is_colour: bool
    is_lossy: bool

    def colours(self) -> np.ndarray:
        if self.palette is not None:
            return self.palette[self.values]
        return self.values if self.is_colour else self.values.astype(np.uint32) * 0x010101


def decode(data: bytes) -> MaskFile:
    image = images.open_image(data)
    is_lossy = image.format in ("JPEG", "MPO")
    image = images.upright(images.loaded(image), images.orientation_of(image))
    if image.mode in ("P", "PA"):
        palette = np.zeros(256, np.uint32)
        listed = packed(np.array(image.getpalette() or [], np.uint8).reshape(-1, 3))
        palette[: len(listed)] = listed
        return MaskFile(np.asarray(image.getchannel(0)), palette, False, is_lossy)
    if image.mode.startswith(("I", "F")):
        return MaskFile(np.nan_to_num(np.asarray(image)).clip(0, 65535).astype(np.uint16), None, False, is_lossy)
    pixels = np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGBA"))
    if pixels.ndim == 3:
        pixels = pixels[..., :3] * (pixels[..., 3:] > 0)  # what is painted on a clear layer stands on black
        if (pixels[..., 0] != pixels[..., 1]).any() or (pixels[..., 1] != pixels[..., 2]).any():
            return MaskFile(packed(pixels), None, True, is_lossy)
        pixels = pixels[..., 0]
    return MaskFile(pixels, None, False, is_lossy)


def read(path: str | Path) -> MaskFile:
    return decode(images.contents(path))


def fitted(codes: np.ndarray, size: images.Size, orientation: int, paths: dict[str, str]) -> np.ndarray:
    """The mask, laid over the upright image of `size`. One drawn on a photo's stored pixels is turned with it."""
    own = (codes.shape[1], codes.shape[0])
    if own == size:
        return codes
    if images.turned(own, orientation) == size:
        return np.asarray(images.upright(Image.fromarray(codes.astype(np.int32)), orientation))
    raise InputError(
        f"{paths['mask']} is {own[0]} x {own[1]}, but its image {paths['image']} is {size[0]} x {size[1]}.",
        "Export the mask again at the image's size, or resize it by nearest neighbour.",
    )


def packed(rgb: np.ndarray) -> np.ndarray:
    return (rgb[..., 0].astype(np.uint32) << 16) | (rgb[..., 1].astype(np.uint32) << 8) | rgb[..., 2]


def unpacked(code: int) -> list[int]:
    return [code >> 16, (code >> 8) & 255, code & 255]


def distinct(codes: np.ndarray) -> np.ndarray:
    """Sorted. Masks are mostly long runs, so only the first code of each run is looked at."""
    flat = codes.ravel()
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))
