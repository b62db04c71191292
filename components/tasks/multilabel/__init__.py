"""Any number of labels for each image."""

from striate.components.data.labels import Labels

LABELS = Labels
