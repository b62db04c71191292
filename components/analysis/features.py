"""Embeds each stored image with a frozen backbone, whatever the task."""

import numpy as np
import tensorflow as tf

from striate.components.core import parallel
from striate.components.core.observer import Observer
from striate.components.data import images, records
from striate.components.train import weights
from striate.models.backbones import build_backbone
from striate.models.backbones.base import BackboneOptions
from striate.models.classifier import Classifier
from striate.models.network import building

BATCH = 32


def embed_records(entries: list[records.Entry], backbone: str, side: int, observer: Observer) -> np.ndarray:
    """[N, D] for the images resized to squares of `side`. The backbone has its published weights, if there are any."""
    with building(seed=0):
        model = Classifier(build_backbone(backbone, BackboneOptions("frozen", image_size=side)), classes=1)
    if path := weights.published_file(backbone):
        weights.load_published(model.backbone, path)
    embed = tf.function(lambda pixels: model.forward(pixels).embedding, autograph=False)

    def batch(start: int) -> np.ndarray:
        """The last batch is padded, so that the network is traced once."""
        pixels = np.zeros((BATCH, side, side, 3), np.uint8)
        for slot, entry in enumerate(entries[start : start + BATCH]):
            (data,) = records.stored_views(entry, ["image"])
            pixels[slot] = np.asarray(images.decode(data, lambda _: (side, side)).image)
        return pixels

    parts = []
    for done, pixels in enumerate(parallel.parallel_map(batch, range(0, len(entries), BATCH))):
        observer.progress(done * BATCH, len(entries), f"{backbone} features")
        parts.append(embed(pixels).numpy())
    return np.concatenate(parts)[: len(entries)]
