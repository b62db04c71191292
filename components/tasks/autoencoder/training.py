"""How an autoencoder is trained and served.

B batch, S the side of the network's square input.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from striate.components.tasks.learner import Arrays, DatasetStats, Learner, Noise, Setup, Tensors, round_up
from striate.components.train import augment
from striate.models.autoencoder import Autoencoder
from striate.models.backbones.base import Backbone
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.resizing import resize

LOSS_SCALE = 10.0  # brings the first losses near 1, as other tasks' are


class AutoencoderStats(DatasetStats):
    side: int  # of the network's input


class AutoencoderLearner(Learner):
    stats: AutoencoderStats
    model: Autoencoder
    stats_type = AutoencoderStats

    @property
    def canvas(self) -> tuple[int, int]:
        return self.stats.side, self.stats.side

    @staticmethod
    def dataset_stats(summaries: list[Any], setup: Setup, backbone: Backbone) -> AutoencoderStats:
        """Small images are not upsampled to `data.image_size`."""
        side = min(setup.image_size, np.median(summaries))
        return AutoencoderStats(side=round_up(side, Autoencoder.size_multiple(backbone)))

    @staticmethod
    def typical_summary(setup: Setup) -> int:
        return setup.image_size

    def build_model(self, backbone: Backbone, norm_mode: NormMode) -> Autoencoder:
        return Autoencoder(backbone, self.stats.side, self.setup.model.code_size, norm_mode)

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings = self.setup.augment
        size = augment.size_of(record["image"])
        view_seed, colour_seed = augment.seeds(seed, 2)
        view = augment.random_view(size, self.canvas[0] / size, self.canvas, settings, view_seed)
        return {"image": augment.colour_jitter(view.image(record["image"]), self.setup.colour, settings, colour_seed)}

    def eval_transform(self, record: Tensors) -> Tensors:
        pixels = augment.to_uint8(resize(record["image"][None], self.canvas)[0])
        return {"image": pixels, "is_normal": tf.cast(record["is_normal"][0], tf.float32)}

    def _errors(self, pixels: tf.Tensor, reconstruction: tf.Tensor) -> tf.Tensor:
        """Mean squared errors [B]."""
        return tf.reduce_mean(tf.square(reconstruction - tf.cast(pixels, tf.float32) * (1 / 255)), (1, 2, 3))

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        return {
            "pixels": LOSS_SCALE * self._errors(batch["image"], self.model.forward(batch["image"], training=True)[0])
        }

    def eval_step(self, batch: Tensors) -> Tensors:
        return {
            "errors": self._errors(batch["image"], self.model.forward(batch["image"])[0]),
            "is_normal": batch["is_normal"],
        }

    def validation_metrics(self, outputs: Arrays) -> dict[str, float]:
        error = float(np.average(outputs["errors"], weights=outputs["is_normal"] + 1e-9))
        return {"loss": LOSS_SCALE * error, "score": 1 - error**0.5}

    def serve(self, *views: tf.Tensor) -> Tensors:
        (image,) = views
        pixels = resize(image, self.canvas)
        reconstruction, code = self.model.forward(pixels)
        return {
            "reconstruction": augment.to_uint8(tf.image.resize(255 * reconstruction, tf.shape(image)[1:3])),
            "embedding": code,
            "anomaly_score": tf.sqrt(self._errors(pixels, reconstruction)),
        }

    @property
    def probe_size(self) -> tuple[int, int]:
        return self.canvas

    def probe(self, *views: tf.Tensor) -> Any:
        return self.model.forward(*views)

    def check_parity(self, expected: Arrays, actual: Arrays) -> str | None:
        if (levels := np.abs(expected["reconstruction"].astype(int) - actual["reconstruction"]).max()) > 1:
            return f"reconstruction differs by up to {levels} grey levels"
        return super().check_parity({name: expected[name] for name in ("embedding", "anomaly_score")}, actual)


LEARNER = AutoencoderLearner
