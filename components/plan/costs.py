"""Estimates of what a choice costs in time and space.

They are arithmetic on sizes, with constants measured on two cores with bfloat16. On a GPU, or with bfloat16, training's
times follow from the kind of machine. CPUs without it differ too much for that, so their speed is measured.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from striate.components.core.hardware import Machine
from striate.components.plan.choice import Choice
from striate.components.plan.survey import Survey
from striate.configs.schema import Config
from striate.configs.tasks import Unit
from striate.models.backbones import DEPTH, entry_for

TRANSFORMER_FLOPS = 5.3e11  # a second, in TensorFlow
INFERENCE_FLOPS = 3.1e11  # likewise in onnxruntime, in float32, as the gate measures it
FLOAT32_SPEED = 0.27  # of training on those cores, against bfloat16
GPU_SPEED = 30  # times those two cores; a modest card's, so that an estimate errs on the slow side
START_SECONDS = 8  # importing TensorFlow, and building and saving the network
CLASSIFIER_PATCH = 14
DENSE_PATCH = 16
WINDOW_TOKENS = 1024  # that a dense task's token attends to, at most
TILE_OVERHEAD = (4 / 3) ** 2  # tiles overlap by a quarter


@dataclass(frozen=True)
class TaskCosts:
    """For a million pixels of input."""

    head_seconds: float  # to train all but the transformer on them
    head_ms: float  # to run that in the exported file
    mobilenet_ms: float  # to run the whole file, on MobileNetV3
    head_megabytes: float  # in all, and not by the pixel
    depth: int = DEPTH  # the transformer's blocks that are run


TASK_COSTS: dict[Unit | None, TaskCosts] = {
    "image": TaskCosts(head_seconds=0.02, head_ms=20, mobilenet_ms=50, head_megabytes=2.5),
    "patch": TaskCosts(head_seconds=0, head_ms=70, mobilenet_ms=110, head_megabytes=8, depth=8),
    "pixel": TaskCosts(head_seconds=0.13, head_ms=80, mobilenet_ms=90, head_megabytes=4),
    "object": TaskCosts(head_seconds=0.17, head_ms=200, mobilenet_ms=230, head_megabytes=8),
}


@dataclass(frozen=True)
class Costs:
    choice: Choice
    config: Config
    data: Survey
    machine: Machine

    @property
    def task(self) -> TaskCosts:
        return TASK_COSTS[self.config.unit]

    @cached_property
    def speed(self) -> float:
        """As a multiple of two cores with bfloat16."""
        if self.machine.has_gpu:
            return GPU_SPEED
        if self.machine.has_bfloat16 and self.config.train.precision != "float32":
            return (self.machine.cores / 2) ** 0.75
        return FLOAT32_SPEED * self.machine.float32_speed()

    @property
    def image_pixels(self) -> float:
        """What the network sees of a typical image."""
        side = self.choice.image_size
        height, width = self.data.size
        if self.config.unit in ("image", "patch"):
            return side**2
        if self.config.unit == "pixel":  # `image_size` is only the training crop's
            return math.ceil(height / 32) * math.ceil(width / 32) * 32**2
        return side**2 * min(height, width) / max(height, width) * (TILE_OVERHEAD if self.choice.tile_size else 1)

    @property
    def example_pixels(self) -> float:
        if self.config.unit == "pixel":
            return min(self.choice.image_size**2, self.image_pixels)
        return self.choice.tile_size**2 or self.image_pixels

    @property
    def width(self) -> int:
        """The transformer's, or 0."""
        return entry_for(self.choice.backbone).arguments.get("width", 0)

    def _tokens(self, pixels: float) -> float:
        return pixels / (CLASSIFIER_PATCH if self.config.unit == "image" else DENSE_PATCH) ** 2

    def _flops(self, pixels: float) -> float:
        tokens = self._tokens(pixels)
        return self.task.depth * tokens * self.width * (24 * self.width + 4 * min(tokens, WINDOW_TOKENS))

    def features_seconds(self, views: int) -> float:
        count = views * self.data.train + min(self.data.val, self.config.train.val_examples)
        return count * self._flops(self.image_pixels) / (TRANSFORMER_FLOPS * self.speed)

    @property
    def view_gigabytes(self) -> float:
        """One view of every training image, with the tokens that tuning the last blocks starts from."""
        maps = 1 if self.config.unit == "image" else 3
        return self.data.train * maps * 2 * self.width * self._tokens(self.image_pixels) / 1e9

    def example_seconds(self, tuned_blocks: int, is_cached: bool = True) -> float:
        """A block that learns costs three forward passes."""
        passes = 3 * tuned_blocks + (0 if is_cached else DEPTH - tuned_blocks)
        blocks = passes / DEPTH * self._flops(self.example_pixels) / TRANSFORMER_FLOPS
        return (blocks + self.task.head_seconds * self.example_pixels / 1e6) / self.speed

    @property
    def latency_ms(self) -> float:
        """In float32, since int8 may not be kept."""
        per_pixel = self.task.head_ms if self.width else self.task.mobilenet_ms
        reference = 1000 * self._flops(self.image_pixels) / INFERENCE_FLOPS + per_pixel * self.image_pixels / 1e6
        views = (2 if self.config.export.flip else 1) * (6 if self.config.export.crops else 1)
        return views * reference / self.machine.float32_speed()

    @property
    def megabytes(self) -> float:
        """A transformer's, in float32."""
        return 4 * self.task.depth * 12 * self.width**2 / 1e6 + self.task.head_megabytes * self.width / 384
