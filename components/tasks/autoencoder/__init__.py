"""Reconstructions of unlabelled images, and an anomaly score for each."""

from dataclasses import dataclass
from typing import ClassVar

from striate.components.data.labels import Labels

NORMAL = "normal"  # the target of a non-anomalous image


@dataclass(frozen=True)
class AutoencoderLabels(Labels):
    has_anomalies: bool = False  # in the test split
    DISPLAY_FIELDS: ClassVar = ("has_anomalies",)


LABELS = AutoencoderLabels
