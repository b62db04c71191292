"""Objects, each with a box, a class and usually a mask."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from striate.components.data.labels import Labels

MASK_SIDE = 56  # a record holds each object's mask cropped to its box and resized to this side


@dataclass(frozen=True)
class InstancesLabels(Labels):
    has_masks: bool = True
    tile_size: int = 0  # of the records and the network's canvas, if images are cut into tiles
    category_ids: list[Any] = field(default_factory=list)  # the annotation file's own, by class
    DISPLAY_FIELDS: ClassVar = ("category_ids",)


LABELS = InstancesLabels
