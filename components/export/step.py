"""The export step: one ONNX file from pixels to results, checked against Keras on real images."""

from pathlib import Path

import tensorflow as tf

from striate.components.core import version_files
from striate.components.data import images
from striate.components.data import records as shards
from striate.components.data.labels import Labels
from striate.components.export.convert import write_onnx
from striate.components.export.ensemble import Ensemble
from striate.components.export.parity import verify
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.train.build import restore_learner
from striate.components.train.result import TrainArtifact
from striate.configs.schema import Export
from striate.configs.tasks import TASKS

PARITY_IMAGES = 6


def export(settings: Export, labels: Labels, trained: TrainArtifact, records: PreprocessArtifact, out: Path) -> None:
    views = TASKS[records.result.task].views
    photos = [
        images.combine_views([images.decode(data) for data in shards.stored_views(entry, views)])
        for entry in shards.entries(records, "val")[:PARITY_IMAGES]
    ]
    with tf.device("/CPU:0"):  # a GPU's TF32 products would fail the parity check
        members = [restore_learner(path) for path in version_files.all_weights(trained.folder)]
        ensemble = Ensemble(members, settings.flip, settings.crops)
        write_onnx(ensemble, labels, out / version_files.MODEL)
        verify(ensemble, out / version_files.MODEL, photos)
