"""Reconstructions of unlabelled images, and an anomaly score for each."""

from striate.components.tasks.anomaly import AnomalyLabels

LABELS = AnomalyLabels
