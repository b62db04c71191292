"""Which files are a pair's left view, right view and disparity: Middlebury, KITTI, and folders named so."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from striate.components.core.files import is_image
from striate.components.data import images
from striate.components.data.rasters import Raster
from striate.configs.errors import InputError

# A word in the left view's path, its replacement for the right view, and those for the disparity, preferred first.
LAYOUTS = [
    ("im0", "im1", ["disp0gt", "disp0"]),
    ("image_2", "image_3", ["disp_occ_0", "disp_noc_0"]),
    ("colored_0", "colored_1", ["disp_occ", "disp_noc"]),
    ("image_0", "image_1", ["disp_occ", "disp_noc"]),
    ("left", "right", ["disparity", "disparities", "disp"]),
]
KITTI_SCALE = 256


class Pair(NamedTuple):
    left: str
    right: str | None
    disparity: str | None


def pairs(paths: list[str]) -> Iterator[Pair]:
    """Every left view among the paths, with its right view and disparity file."""
    views = {_stem(path): path for path in paths if is_image(path)}
    disparities = {_stem(path): path for kind in (".png", ".pfm") for path in paths if path.lower().endswith(kind)}
    for stem, path in views.items():
        candidates = [
            Pair(
                path,
                views.get(stem[: word.start()] + right + stem[word.end() :]),
                next(
                    filter(None, (disparities.get(stem[: word.start()] + name + stem[word.end() :]) for name in names)),
                    None,
                ),
            )
            for left, right, names in LAYOUTS
            for word in list(re.finditer(rf"(?<![a-z0-9]){left}(?![a-z0-9])", stem))[-1:]
        ]
        if candidates:
            yield max(candidates, key=lambda pair: (bool(pair.right), bool(pair.disparity)))


def extras(left: str) -> list[str]:
    """Where a Middlebury scene keeps its occlusion masks, and the right view in other exposure and light."""
    return [str(Path(left).with_name(f"{name}.png")) for name in ("mask0nocc", "mask1nocc", "im1E", "im1L")]


def _stem(path: str) -> str:
    return str(Path(path).with_suffix("")).lower()


def disparity(data: bytes, path: str) -> np.ndarray:
    """Float32 [H, W] in pixels, and 0 where it is unknown. A PFM header's scale gives only the byte order."""
    try:
        raster = images.open_stored(data)
    except images.UnreadableImage as error:
        raise images.UnreadableImage(f"of its disparity {path}, {error}") from None
    if not (isinstance(raster, Raster) and raster.is_deep and raster.values.shape[2] == 1):
        raise InputError(
            f"{path} has 8 bits or several channels, so the scale of its disparities is unknown.",
            f"Save it as a one-channel PFM, or as a 16-bit PNG of {KITTI_SCALE} times the disparity.",
        )
    values = raster.values[..., 0]
    scale = 1 if values.dtype.kind == "f" else KITTI_SCALE
    return np.where(raster.is_valid(values), values.astype(np.float32) / scale, 0).clip(0)
