"""How an anomaly detector is fitted and served. It needs no updates: `warm_start` does it all."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from striate.components.core import parallel
from striate.components.tasks.anomaly import memory
from striate.components.tasks.learner import Arrays, DatasetStats, Learner, Noise, Setup, Tensors
from striate.components.train import augment
from striate.models.backbones.base import Backbone
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.resizing import resize
from striate.models.patch_grid import MAX_STRETCH, PATCH_PIXELS, patch_grid
from striate.models.patch_memory import PATCHES, PatchMemory, image_scores, smoothed

MAX_IMAGES = 300  # that are remembered. Each then gives only a tenth of its patches.


class AnomalyStats(DatasetStats):
    patches: int  # the memory's slots


class AnomalyLearner(Learner):
    stats: AnomalyStats
    model: PatchMemory
    stats_type = AnomalyStats
    compiles_eval_step = False  # each image has a size of its own

    @staticmethod
    def dataset_stats(summaries: list[Any], setup: Setup, backbone: Backbone) -> AnomalyStats:
        return AnomalyStats(patches=min(PATCHES, len(summaries) * math.ceil(setup.image_size / PATCH_PIXELS) ** 2))

    @staticmethod
    def typical_summary(setup: Setup) -> None:
        return None

    def build_model(self, backbone: Backbone, norm_mode: NormMode) -> PatchMemory:
        return PatchMemory(backbone, self.stats.patches)

    def network_input(self, image: tf.Tensor) -> tf.Tensor:
        """A batch of any size, resized."""
        size = patch_grid(tf.cast(tf.shape(image)[1:3], tf.float32), self.setup.image_size, tf)
        return resize(image, tf.cast(size, tf.int32))

    def eval_transform(self, record: Tensors) -> Tensors:
        """The image lies in the corner of a canvas that holds any aspect."""
        pixels = augment.to_uint8(self.network_input(record["image"][None])[0])
        side = MAX_STRETCH * (self.setup.image_size + PATCH_PIXELS)
        return {
            "image": tf.ensure_shape(tf.image.pad_to_bounding_box(pixels, 0, 0, side, side), (side, side, 3)),
            "size": tf.shape(pixels)[:2],
            "is_normal": tf.cast(record["is_normal"][0], tf.float32),
        }

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        raise NotImplementedError("A patch memory has no trainable weights.")

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        raise NotImplementedError("A patch memory has no trainable weights.")

    @functools.cached_property
    def _extract(self) -> Callable[[np.ndarray], tf.Tensor]:
        def extract(image: tf.Tensor) -> tf.Tensor:
            return tf.cast(self.model.features(self.network_input(image[None]))[0], tf.float16)

        return tf.function(extract, autograph=False).get_concrete_function(tf.TensorSpec((None, None, 3), tf.uint8))

    def features(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Float16 [h, w, D] for each uint8 image."""
        extract = self._extract
        return parallel.parallel_map(lambda image: extract(image).numpy(), images)

    def warm_start(self, batches: Iterable[Tensors]) -> None:
        images = (
            image[:height, :width]
            for batch in batches
            for image, (height, width), is_real in zip(
                *(batch[key].numpy() for key in ("image", "size", "is_real")), strict=True
            )
            if is_real
        )
        memory.fit(self.model, list(self.features(itertools.islice(images, MAX_IMAGES))), self.setup.seed)

    def eval_step(self, batch: Tensors) -> Tensors:
        pairs = zip(tf.unstack(batch["image"]), tf.unstack(batch["size"]), strict=True)
        features = [self._extract(image[: size[0], : size[1]]) for image, size in pairs]
        scores = [image_scores(self.model.patch_scores(tf.cast(own[None], tf.float32))) for own in features]
        return {"anomaly_score": tf.concat(scores, 0), "is_normal": batch["is_normal"]}

    def validation_metrics(self, outputs: Arrays) -> dict[str, float]:
        """The share of images that are judged rightly."""
        return {"score": float(np.mean((outputs["anomaly_score"] <= 1) == (outputs["is_normal"] > 0)))}

    def serve(self, *views: tf.Tensor) -> Tensors:
        (image,) = views
        scores = self.model(self.network_input(image))
        anomaly_map = tf.image.resize(smoothed(scores), tf.shape(image)[1:3])
        return {"anomaly_score": image_scores(scores), "anomaly_map": tf.squeeze(anomaly_map, 3)}

    def probe(self, *views: tf.Tensor) -> Any:
        return self.model(*views)


LEARNER = AnomalyLearner
