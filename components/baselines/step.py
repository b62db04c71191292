"""The baselines step: every shallow head on every frozen feature extractor, to compare with the trained network."""

import time

import numpy as np
import tensorflow as tf
from sklearn.metrics import f1_score

from striate.components.analysis.features import embed_records
from striate.components.baselines.result import Baseline, BaselinesResult
from striate.components.core.observer import Observer
from striate.components.core.sampling import stratified_sample
from striate.components.data import records as shards
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.tasks.classification import shallow
from striate.components.tasks.learner import WARM_START_EXAMPLES
from striate.configs.errors import StriateError
from striate.models.backbones import entry_for
from striate.models.shallow_heads import ShallowHead

HEADS = ("softmax", "hinge", "mlp", "knn")
HEADS_BY_BACKBONE = {"pixels": (*HEADS, "template"), "filter_bank": HEADS, "mobilenet_v3": HEADS}
MIN_NETWORK_SIDE = 96  # an ImageNet network's features are poor on smaller images


def baselines(records: PreprocessArtifact, seed: int, observer: Observer) -> BaselinesResult:
    train = stratified_sample(shards.entries(records, "train"), WARM_START_EXAMPLES, lambda entry: entry.stratum)
    test = shards.entries(records, "test")
    train_labels, test_labels = (np.array([entry.summary for entry in entries]) for entries in (train, test))
    classes = len(records.result.labels.classes)
    results = []
    is_complete = True
    for backbone, heads in HEADS_BY_BACKBONE.items():
        side = records.result.image_size
        if entry_for(backbone).imagenet:
            side = max(side, MIN_NETWORK_SIDE)
        try:
            embeddings = embed_records(train + test, backbone, side, observer)
        except StriateError as error:  # its weights cannot be downloaded
            observer.note(f"No baselines on {backbone}. {error}")
            is_complete = False
            continue
        for kind in heads:
            started = time.monotonic()
            head = ShallowHead(kind, embeddings.shape[1], classes, len(train))
            head.fill(shallow.fit(kind, embeddings[: len(train)], train_labels, classes, len(train), seed))
            seconds = time.monotonic() - started
            parts = np.array_split(embeddings[len(train) :], len(test) // 1024 + 1)
            predicted = np.concatenate([np.argmax(head(tf.constant(part)), 1) for part in parts])
            results.append(
                Baseline(
                    features=backbone,
                    head=kind,
                    image_size=side,
                    examples=len(train),
                    seconds=seconds,
                    accuracy=float(np.mean(predicted == test_labels)),
                    macro_f1=float(f1_score(test_labels, predicted, average="macro")),
                )
            )
    return BaselinesResult(baselines=results, is_complete=is_complete)
