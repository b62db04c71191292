"""A disparity for each pixel of a rectified pair."""

from dataclasses import dataclass

from striate.components.data.labels import Labels

SUBPIXEL_STEPS = 128  # a record stores disparity as uint16, in units of 1/128 pixel


@dataclass(frozen=True)
class StereoLabels(Labels):
    max_side: int = 1280  # larger pairs are shrunk to this longer side


LABELS = StereoLabels
