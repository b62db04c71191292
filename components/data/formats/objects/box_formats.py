"""Infers whether boxes are xywh or xyxy. Converters mix the two up, always for a whole data set."""

from collections.abc import Callable
from typing import Any

import numpy as np

from striate.components.data import segmentation
from striate.components.data.dataset import Example
from striate.components.data.formats.place import Place
from striate.configs.errors import InputError

MANY = 0.2  # of the boxes
SLACK = 2  # pixels
NAMES = {"xywh": "a corner, a width and a height", "xyxy": "two corners"}


def settle(examples: list[Example], place: Place, usual: str, source: object) -> None:
    """Converts each object's four `numbers` to an xyxy `box`. `usual` is the format's documented convention."""
    boxed = [(obj, example) for example in examples for obj in example.target["objects"] if "numbers" in obj]
    if not boxed:
        return
    numbers = np.array([obj.pop("numbers") for obj, _ in boxed], float)
    with np.errstate(all="ignore"):
        corners = {"xyxy": numbers, "xywh": np.hstack([numbers[:, :2], numbers[:, :2] + numbers[:, 2:]])}
        chosen = place.data.box_format or _inferred(corners, boxed, place, usual, source)
    for (obj, _), box in zip(boxed, corners[chosen].tolist(), strict=True):
        obj["box"] = box


def _inferred(
    corners: dict[str, np.ndarray],
    boxed: list[tuple[dict[str, Any], Example]],
    place: Place,
    usual: str,
    source: object,
) -> str:
    (other,) = NAMES.keys() - {usual}
    sizes = np.array([example.target["size"] for _, example in boxed], float)
    sizes[sizes <= 0] = np.inf

    def share(holds: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        return float(holds(corners[usual]).mean()), float(holds(corners[other]).mean())

    def fits(boxes: np.ndarray) -> np.ndarray:
        return ((boxes[:, 2:] > boxes[:, :2]) & (boxes[:, 2:] <= sizes + SLACK)).all(1)

    if len(boxed) > 1 and (corners["xyxy"] >= 0).all() and (corners["xyxy"] <= 1).all() and (sizes > 8).all():
        raise InputError(f"The boxes of {source} are fractions of their images.", "Export them in pixels.")
    usual_fit, other_fit = share(fits)
    if other_fit < 1 - MANY / 4:
        return usual
    bounds = np.array([_bounds(obj.get("segmentation")) for obj, _ in boxed])
    areas = np.array([obj.get("area", np.nan) for obj, _ in boxed])
    for evidence, agrees in (
        ("outlines", lambda boxes: (np.abs(boxes - bounds) <= SLACK).all(1)),
        ("areas", lambda boxes: np.isclose((boxes[:, 2:] - boxes[:, :2]).prod(1), areas, rtol=0.02)),
    ):
        for_usual, for_other = share(agrees)
        if for_other > 0.5 > for_usual:
            message = f"The boxes of {source} are {NAMES[other]}, as their {evidence} show, and are read so."
            place.log.report("box_format", message, [str(source)])
            return other
        if for_usual > 0.5 and evidence == "outlines":
            return usual
    if 1 - usual_fit >= MANY and len(boxed) * (1 - usual_fit) > 2:
        raise InputError(
            f"{1 - usual_fit:.0%} of the boxes of {source} are inside out or pass the image's edge, "
            f"but they fit if each is {NAMES[other]}.",
            f"If that is what they are, add data.box_format={other}. If not, add data.box_format={usual}.",
        )
    return usual


def _bounds(shape: Any) -> list[float]:
    """The polygons' bounding box, or NaN for any other segmentation. A malformed one is reported later."""
    try:
        return [*map(float, segmentation.bounding_box(shape, (0, 0)))] if isinstance(shape, list) else [np.nan] * 4
    except ValueError, TypeError:
        return [np.nan] * 4
