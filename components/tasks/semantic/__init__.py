"""One label for each pixel."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from striate.components.data.labels import Labels

UNLABELLED = 255  # the ignore index in a class map
MaskKind = Literal["index", "colour", "two_tone"]  # how mask files are read; the last is thresholded at mid-grey


@dataclass(frozen=True)
class SemanticLabels(Labels):
    kind: MaskKind | Literal["outlines"] = "index"
    max_side: int | None = None  # larger images are shrunk to this longer side
    chooses_scale: bool = False  # for images far larger than those for training; not if `data.max_side` is set
    colours: list[list[int]] | None = None  # the masks' own, by class
    DISPLAY_FIELDS: ClassVar = ("colours",)


LABELS = SemanticLabels
