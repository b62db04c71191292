"""What a fixed backbone makes of classification records."""

from collections.abc import Iterator

import numpy as np

from striate.components.core.artifact import Artifact
from striate.components.core.observer import Observer
from striate.components.data.records import Entry
from striate.components.tasks.classification.training import ClassificationLearner
from striate.components.tasks.learner import Tensors
from striate.components.train import inputs, weights
from striate.components.train.step import setup_for
from striate.configs.schema import Augment, Model, Train

BATCH = 32


def of(
    entries: list[Entry], records: Artifact, model: Model, image_size: int, observer: Observer
) -> tuple[np.ndarray, np.ndarray]:
    """Embeddings [N, D] and class indexes [N]."""
    setup = setup_for(model, Augment(), Train(), 0, records, entries).model_copy(update={"image_size": image_size})
    learner = ClassificationLearner(setup)
    if setup.is_pretrained:
        weights.load(learner, weights.imagenet_file(model.backbone))

    def batches() -> Iterator[Tensors]:
        examples = inputs.eval_dataset(learner, entries, BATCH, range(BATCH))
        for done, batch in enumerate(examples.batch(BATCH, True).prefetch(2)):
            observer.progress(done * BATCH, len(entries), f"{model.backbone} features")
            yield batch

    return learner.embed(batches())
