"""How an autoencoder is trained and served.

B batch, S the side of the network's square input.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from striate.components.tasks.learner import Arrays, Learner, Noise, Setup, Tensors
from striate.components.train import augment
from striate.models.autoencoder import Autoencoder

MULTIPLE = 32
LOSS_SCALE = 10.0  # brings the first losses near 1, as other tasks' are


class AutoencoderLearner(Learner):
    def __init__(self, setup: Setup, replicas: int = 1) -> None:
        super().__init__(setup, replicas)
        self.canvas = (setup.study["side"],) * 2
        self.model = Autoencoder(self.build_backbone(top=False), self.canvas[0], setup.model.code_size, self.norm_mode)

    @staticmethod
    def study(summaries: list[Any], setup: Setup) -> dict[str, Any]:
        """Small images are not blown up to `data.image_size`."""
        return {"side": MULTIPLE * int(np.ceil(min(setup.image_size, np.median(summaries)) / MULTIPLE))}

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings = self.setup.augment
        size = augment.size_of(record["image"])
        view_seed, colour_seed = augment.seeds(seed, 2)
        view = augment.random_view(size, self.canvas[0] / size, self.canvas, settings, view_seed)
        return {"image": augment.colour_jitter(view.image(record["image"]), self.setup.colour, settings, colour_seed)}

    def eval_transform(self, record: Tensors) -> Tensors:
        pixels = augment.to_uint8(augment.resize(record["image"][None], self.canvas)[0])
        return {"image": pixels, "is_normal": tf.cast(record["is_normal"][0], tf.float32)}

    def _errors(self, pixels: tf.Tensor, reconstruction: tf.Tensor) -> tf.Tensor:
        """[B], mean squared."""
        return tf.reduce_mean(tf.square(reconstruction - tf.cast(pixels, tf.float32) * (1 / 255)), (1, 2, 3))

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        return {"pixels": LOSS_SCALE * self._errors(batch["image"], self.model(batch["image"], training=True)[0])}

    def eval_step(self, batch: Tensors) -> Tensors:
        return {"errors": self._errors(batch["image"], self.model(batch["image"])[0]), "is_normal": batch["is_normal"]}

    def score(self, measured: Arrays) -> dict[str, float]:
        error = float(np.average(measured["errors"], weights=measured["is_normal"] + 1e-9))
        return {"loss": LOSS_SCALE * error, "score": 1 - error**0.5}

    def serve(self, image: tf.Tensor) -> Tensors:
        pixels = augment.resize(image, self.canvas)
        reconstruction, code = self.model(pixels)
        return {
            "reconstruction": augment.to_uint8(tf.image.resize(255 * reconstruction, tf.shape(image)[1:3])),
            "embedding": code,
            "anomaly_score": tf.sqrt(self._errors(pixels, reconstruction)),
        }

    @property
    def probe_size(self) -> tuple[int, int]:
        return self.canvas

    def check_parity(self, expected: Arrays, actual: Arrays) -> str | None:
        if (levels := np.abs(expected["reconstruction"].astype(int) - actual["reconstruction"]).max()) > 1:
            return f"reconstruction differs by up to {levels} grey levels"
        return super().check_parity({name: expected[name] for name in ("embedding", "anomaly_score")}, actual)


LEARNER = AutoencoderLearner
