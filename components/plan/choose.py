"""Picks the most accurate network and size that fit the data and the limits. docs/choice.md describes the rules."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from striate.components.core.hardware import Machine
from striate.components.plan import sizes
from striate.components.plan.choice import Choice
from striate.components.plan.costs import START_SECONDS, Costs
from striate.components.plan.survey import Survey
from striate.configs.schema import Config, Features
from striate.models.backbones import DEPTH, FAST_BACKBONE, entry_for

SMALL = "dinov2_small"
BASE = "dinov2_base"
TUNED_BLOCKS = 3
MAX_VIEWS = 8
PROBE_IMAGES = 10_000  # a classifier's head is fitted to no more
# Shares of the time that features may take: for a first view of each image, for further views, and for a first view
# under a larger network or at a larger size than usual. A classifier's head needs no time of its own.
FIRST_VIEW_SHARE = 0.6
VIEWS_SHARE = 0.3
LUXURY_SHARE = 0.15
MIN_UNCACHED_EXAMPLES = 1500  # a dense head that sees fewer is better off on a faster network
MIN_TUNING_EPOCHS = {"image": 1.5, "pixel": 100, "object": 30}  # that make tuning worth its cost
LATENCY_MARGIN = 1.3  # an estimate may be off by this factor, either way


@dataclass(frozen=True)
class Cached:
    """What an earlier run left in the feature store."""

    choice: Choice
    new_share: float  # of today's images


@dataclass(frozen=True)
class Planner:
    config: Config  # with the backbone of any weights that it starts from
    data: Survey
    machine: Machine
    cached: Cached | None = None

    def choose(self) -> tuple[Choice, str | None]:
        """The choice, and the limit that kept it from being the usual one, if any did."""
        obstacle = None
        for candidate, is_luxury in self._candidates():
            if not (problem := self._obstacle(candidate, is_luxury)):
                break
            obstacle = obstacle or (None if is_luxury else problem)
        return self._with_training(candidate), obstacle

    def _candidates(self) -> Iterator[tuple[Choice, bool]]:
        """From the most accurate down, each with whether it is only for runs that have time to spare."""
        config = self.config
        model = config.model
        usual, *smaller = sizes.ladder(config, self.data)
        is_auto = model.backbone == "auto"
        last_resort = FAST_BACKBONE if is_auto else model.backbone
        transformers = [last_resort] if entry_for(last_resort).is_transformer else []
        if is_auto and model.weights == "imagenet" and not model.activation:
            transformers = [SMALL] if config.unit == "patch" else [BASE, SMALL]
        if config.unit is None:
            transformers, smaller = [], []
        for backbone, size in itertools.product(transformers, (sizes.larger(config, self.data), usual)):
            yield self._sized(backbone, size), (backbone, size) != (transformers[-1], usual)
        yield from ((self._sized(backbone, size), False) for backbone in transformers[-1:] for size in smaller)
        if last_resort not in transformers:
            yield from ((self._sized(last_resort, size), False) for size in (usual, *smaller))

    def _sized(self, backbone: str, image_size: int) -> Choice:
        return Choice(
            backbone=backbone, image_size=image_size, tile_size=sizes.tile(self.config, self.data, image_size)
        )

    def _costs(self, choice: Choice) -> Costs:
        return Costs(choice, self.config, self.data, self.machine)

    def _obstacle(self, choice: Choice, is_luxury: bool) -> str | None:
        """The setting that rules a candidate out."""
        if self.config.unit is None:
            return None
        gate = self.config.gate
        minutes = self.config.train.minutes
        costs = self._costs(choice)
        if not costs.width:
            # Only MobileNet has estimates. It goes below its usual size only if it is clearly too slow.
            margin = LATENCY_MARGIN if choice.image_size > sizes.MIN_DETECTOR_SIZE else 1 / LATENCY_MARGIN
            limit = gate.max_latency_ms if choice.backbone == FAST_BACKBONE else None
            return "gate.max_latency_ms" if limit and margin * costs.latency_ms > limit else None
        if gate.max_megabytes and costs.megabytes > gate.max_megabytes:
            return "gate.max_megabytes"
        if gate.max_latency_ms and LATENCY_MARGIN * costs.latency_ms > gate.max_latency_ms:
            return "gate.max_latency_ms"
        if not minutes:
            return "train.minutes" if is_luxury and not self.machine.has_gpu else None
        if self.config.unit == "patch":  # it remembers fewer images instead
            return None
        if is_luxury:
            fits = costs.features_seconds(views=1) <= LUXURY_SHARE * self._seconds and self._is_worth_caching(choice)
        elif self.config.unit == "image":
            fits = self._first_view_seconds(choice) * min(1, PROBE_IMAGES / self.data.train) <= self._seconds
        else:
            uncached_examples = self._seconds / costs.example_seconds(0, is_cached=False)
            fits = self._is_worth_caching(choice) or uncached_examples >= MIN_UNCACHED_EXAMPLES
        return None if fits else "train.minutes"

    @property
    def _seconds(self) -> float:
        """What start-up leaves of `train.minutes`."""
        minutes = self.config.train.minutes or math.inf
        return max(60 * minutes - START_SECONDS, 10 * minutes)

    @property
    def _examples(self) -> float:
        """How many training sees, if its length is not given in minutes."""
        settings = self.config.train
        steps = settings.steps or settings.min_steps or 1
        return max(settings.batch_size * steps, (settings.epochs or 0) * self.data.train)

    def _is_worth_caching(self, choice: Choice) -> bool:
        """A segmenter's crop that is missing from the cache costs the features of its whole image."""
        if self.config.unit == "image":
            return True
        if self.config.unit == "pixel" and self._costs(choice).view_gigabytes > disk_budget(self.config):
            return False
        if self.config.train.minutes:
            return self._first_view_seconds(choice) <= FIRST_VIEW_SHARE * self._seconds
        return self._examples >= self.data.train

    def _first_view_seconds(self, choice: Choice) -> float:
        """Without what is cached. That can keep a network affordable, but buys nothing more, or choices would creep."""
        seconds = self._costs(choice).features_seconds(views=1)
        cached = self.cached
        if cached and cached.choice.views and self._sized(cached.choice.backbone, cached.choice.image_size) == choice:
            return cached.new_share * seconds
        return seconds

    def _with_training(self, choice: Choice) -> Choice:
        """Spends the time on views of each image, and what remains on the last blocks."""
        config = self.config
        if not entry_for(choice.backbone).is_transformer or config.model.weights == "none":
            return choice
        is_frozen = config.model.frozen_stages == 5 or config.model.head != "trained" or config.unit == "patch"
        blocks: int | None = 0 if is_frozen else config.model.tuned_blocks
        if blocks is None:
            blocks = DEPTH if self.machine.has_gpu else self._affordable_blocks(choice)
        views = self._affordable_views(choice, blocks) if config.augment.views is None else config.augment.views
        return choice.model_copy(update={"tuned_blocks": blocks, "views": None if blocks == DEPTH else views})

    def _affordable_blocks(self, choice: Choice) -> int:
        unit = self.config.unit
        if unit is None:
            return 0
        if not self.config.train.minutes:
            return TUNED_BLOCKS if unit == "image" else 0  # only a classifier has little else to learn
        costs = self._costs(choice)
        remaining = self._seconds - costs.features_seconds(views=1 if unit == "image" else 2)
        examples = self.data.train * (costs.image_pixels / costs.example_pixels if choice.tile_size else 1)
        epochs = remaining / (examples * costs.example_seconds(TUNED_BLOCKS))
        return TUNED_BLOCKS if epochs >= MIN_TUNING_EPOCHS[unit] else 0

    def _affordable_views(self, choice: Choice, blocks: int) -> int:
        unit = self.config.unit
        if unit in (None, "patch") or not self._is_worth_caching(choice):
            return 0
        if unit == "image" and not blocks:
            return 1
        costs = self._costs(choice)
        seconds = self._seconds
        if not self.config.train.minutes:
            seconds = self._examples * costs.example_seconds(blocks) / (1 - VIEWS_SHARE)
        fitting = [
            views
            for views in range(2, MAX_VIEWS + 1)
            if costs.features_seconds(views) <= VIEWS_SHARE * seconds
            and views * costs.view_gigabytes <= disk_budget(self.config)
        ]
        return max(fitting, default=1)


def disk_budget(config: Config) -> float:
    """In gigabytes. A budget below the default changes no choice, so it slows a run down but gives the same model."""
    return max(config.features.max_gigabytes, Features().max_gigabytes)


def choose_without_data(config: Config) -> Choice:
    """For `create_model`: the same on any machine, with a transformer's blocks frozen unless the config says not."""
    typical = Survey(train=1000, val=100, size=(480, 640))
    choice, _ = Planner(config, typical, Machine(cores=2, has_bfloat16=True, has_gpu=False)).choose()
    return choice.model_copy(update={"tuned_blocks": config.model.tuned_blocks, "tile_size": 0})
