"""Converts the shapes that labelling tools draw to boxes, polygons or RLE masks, in pixels."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from striate.components.core.files import some
from striate.components.data import segmentation
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.images import MAX_PIXELS, Size

ELLIPSE_POINTS = 64
CROWD_ATTRIBUTES = ("iscrowd", "is_crowd", "difficult", "ignore")
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)

Shape = dict[str, Any]  # a `box` or a `segmentation`


def is_true(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def is_crowd(attributes: dict[str, Any]) -> bool:
    return any(is_true(attributes.get(name)) for name in CROWD_ATTRIBUTES)


def rotate_points(points: Any, degrees: float, pivot: Sequence[float]) -> np.ndarray:
    """Points [N, 2], rotated clockwise on screen."""
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    return (np.reshape(points, (-1, 2)) - pivot) @ [[cos, sin], [-sin, cos]] + pivot


def box(corners: list[float], degrees: float = 0, pivot: Sequence[float] | None = None) -> Shape:
    """The axis-aligned box around a rectangle that is rotated about its centre, or about `pivot`."""
    if not degrees:
        return {"box": corners}
    points = rotate_points(
        segmentation.rectangle(corners), degrees, pivot or np.reshape(corners, (2, 2)).mean(0).tolist()
    )
    return {"box": [*points.min(0).round(3).tolist(), *points.max(0).round(3).tolist()]}


def polygon(points: Any) -> Shape:
    return {"segmentation": [np.array(points, float).ravel().tolist()]}


def ellipse(centre: Sequence[float], radii: Sequence[float], degrees: float = 0) -> Shape:
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_POINTS, endpoint=False)
    points = np.stack([np.cos(angles), np.sin(angles)], 1) * radii + centre
    return polygon(rotate_points(points, degrees, centre).round(3))


def patch(covered: np.ndarray, left: int, top: int, size: Size) -> Shape:
    """Pastes a mask at (left, top) into an image of `size`, and encodes it as RLE."""
    require_sane(size)
    whole = np.zeros(size[::-1], np.uint8, order="F")
    target = whole[max(top, 0) : max(top + covered.shape[0], 0), max(left, 0) : max(left + covered.shape[1], 0)]
    target[:] = covered[max(-top, 0) :, max(-left, 0) :][: target.shape[0], : target.shape[1]] > 0
    return {"segmentation": segmentation.from_mask(whole)}


def require_sane(size: Size) -> None:
    if min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"a mask cannot be {size[0]} x {size[1]}")


def merge_groups(objects: list[dict[str, Any]], groups: Sequence[Hashable], size: Size) -> list[dict[str, Any]]:
    """Merges shapes with the same label and group into one object. A group of None means ungrouped."""
    parts = defaultdict(list)
    for number, (obj, group) in enumerate(zip(objects, groups, strict=True)):
        parts[number if group is None else (obj["label"], group)].append(obj)
    return [members[0] if len(members) == 1 else _merge(members, size) for members in parts.values()]


def _merge(members: list[dict[str, Any]], size: Size) -> dict[str, Any]:
    merged = {key: value for key, value in members[0].items() if key not in ("box", "segmentation", "region")}
    merged["crowd"] = any(member.get("crowd") for member in members)
    if not (segmentations := [member["segmentation"] for member in members if member.get("segmentation")]):
        corners = np.reshape([member["box"] for member in members], (-1, 2))
        regions = [part for member in members for part in member.get("region", ())]
        return merged | {"box": [*corners.min(0).tolist(), *corners.max(0).tolist()], "region": regions}
    polygons = [part for shape in segmentations if isinstance(shape, list) for part in shape]
    if not (masks := [shape for shape in segmentations if isinstance(shape, dict)]):
        return merged | {"segmentation": polygons}
    clipped = [np.clip(part, 0, max(size)).tolist() for part in polygons if len(part) >= 6]
    masks += [segmentation.to_rle(clipped, size)] if clipped else []
    return merged | {"segmentation": segmentation.to_rle(rle.merge(masks), size)}


def report_unused(kinds: Counter[str], source: Path | str, log: ReadLog) -> None:
    if kinds:
        listed = some((f"{count} {kind}" for kind, count in kinds.most_common()), 10)
        log.report("unused_shapes", f"{source}: left out shapes that enclose no area: {listed}.", [source])
