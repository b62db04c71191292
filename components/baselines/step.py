"""The baselines step: every shallow head on every kind of fixed features, to show what the network buys."""

import time

import numpy as np
import tensorflow as tf
from sklearn.metrics import f1_score

from striate.components.analysis import features
from striate.components.core.artifact import Artifact, Facts
from striate.components.core.observer import Observer
from striate.components.data import records as shards
from striate.components.tasks.classification import shallow
from striate.components.tasks.learner import WARM_START_EXAMPLES
from striate.components.train import inputs
from striate.configs.errors import StriateError
from striate.configs.schema import Model
from striate.models.shallow_heads import ShallowHead

FEATURES = {"pixels": "none", "filter_bank": "none", "mobilenet_v3": "imagenet"}  # backbones, and their weights
HEADS = ("softmax", "hinge", "mlp", "knn")
MIN_NETWORK_SIDE = 96  # an ImageNet network makes little of a smaller image


def baselines(records: Artifact, seed: int, observer: Observer) -> Facts:
    train = inputs.stratified_sample(shards.entries(records, "train"), WARM_START_EXAMPLES)
    test = shards.entries(records, "test")
    classes = len(records.facts["classes"])
    rows = []
    is_complete = True
    for backbone, weights in FEATURES.items():
        side = max(records.facts["image_size"], MIN_NETWORK_SIDE * (weights != "none"))
        try:
            embeddings, labels = features.of(
                train + test, records, Model(backbone=backbone, weights=weights), side, observer
            )
        except StriateError as error:  # no way to the weights
            observer.note(f"No baselines on {backbone}. {error}")
            is_complete = False
            continue
        for kind in HEADS + ("template",) * (backbone == "pixels"):
            started = time.monotonic()
            head = ShallowHead(kind, embeddings.shape[1], classes, len(train))
            head.fill(shallow.fit(kind, embeddings[: len(train)], labels[: len(train)], classes, len(train), seed))
            seconds = time.monotonic() - started
            truth = labels[len(train) :]
            parts = np.array_split(embeddings[len(train) :], len(test) // 1024 + 1)
            guesses = np.concatenate([np.argmax(head(tf.constant(part)), 1) for part in parts])
            scores = {"accuracy": np.mean(guesses == truth), "macro_f1": f1_score(truth, guesses, average="macro")}
            described = {"features": backbone, "head": kind, "image_size": side, "examples": len(train)}
            rows.append(described | {"seconds": seconds} | {name: float(value) for name, value in scores.items()})
    return {"rows": rows, "is_complete": is_complete}
