"""Defects, found by comparing each patch of an image with the patches of good ones."""

from dataclasses import dataclass
from typing import ClassVar

from striate.components.data.labels import Labels

NORMAL = "normal"  # the target of an ordinary image; a defect's is its kind
FALSE_ALARMS = 0.05  # the share of ordinary images that a threshold is meant to flag


@dataclass(frozen=True)
class AnomalyLabels(Labels):
    has_anomalies: bool = False  # in the test split
    DISPLAY_FIELDS: ClassVar = ("has_anomalies",)


LABELS = AnomalyLabels
