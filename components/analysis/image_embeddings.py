"""What an ImageNet network makes of each stored image, whatever the task. `striate check` looks for faults in it."""

import numpy as np
import tensorflow as tf

from striate.components.core import parallel
from striate.components.core.artifact import Artifact
from striate.components.core.observer import Observer
from striate.components.data import images
from striate.components.data import records as shards
from striate.components.data.dataset import SPLITS, Example, read_examples
from striate.components.tasks.classification.training import ClassificationLearner
from striate.components.tasks.learner import Setup
from striate.components.train import weights
from striate.configs.schema import Augment, Model, Train

BATCH = 32
MAX_SIDE = 224


def of(data: Artifact, records: Artifact, observer: Observer) -> tuple[list[Example], np.ndarray]:
    """The readable examples, and their embeddings [N, D]. An image that is stored in tiles is known by its first."""
    side = min(records.facts["image_size"], MAX_SIDE)
    model = Model()
    setup = Setup(
        task="classification",
        classes=[""],
        image_size=side,
        seed=0,
        colour=records.facts["colour"],
        label_encoding={},
        model=model,
        augment=Augment(),
        train=Train(),
    )
    learner = ClassificationLearner(setup)
    weights.load(learner, weights.imagenet_file(model.backbone))
    embed = tf.function(lambda pixels: learner.model(pixels)[1], autograph=False)
    entries = {entry.id: entry for split in SPLITS for entry in reversed(shards.entries(records, split))}
    examples = [example for example in read_examples(data) if example.id in entries]

    def batch(start: int) -> np.ndarray:
        """The last is padded, so that the network is traced once."""
        pixels = np.zeros((BATCH, side, side, 3), np.uint8)
        for slot, example in enumerate(examples[start : start + BATCH]):
            photo = images.decode(shards.stored_views(entries[example.id])[0], lambda _: (side, side))
            pixels[slot] = np.asarray(photo.image)
        return pixels

    parts = []
    for done, pixels in enumerate(parallel.parallel_map(batch, range(0, len(examples), BATCH))):
        observer.progress(done * BATCH, len(examples), f"{model.backbone} features")
        parts.append(embed(pixels).numpy())
    return examples, np.concatenate(parts)[: len(examples)]
