"""A disparity for each pixel of a rectified pair."""

from dataclasses import dataclass

from striate.components.data.labels import Labels

SUBPIXEL_STEPS = 128  # a record's 16-bit disparity counts in these fractions of a pixel


@dataclass(frozen=True)
class StereoLabels(Labels):
    max_side: int = 1280  # larger pairs are shrunk to this longer side


LABELS = StereoLabels
