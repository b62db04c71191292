"""The features of a learner's examples: from the store if they are there, and otherwise computed and stored.

Both ways give the same numbers, so what the store holds changes only how long training takes.
"""

import functools
import hashlib
import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from striate.components.core import parallel
from striate.components.core.artifact import digest
from striate.components.data import records
from striate.components.data.flip_pairs import flipped_classes
from striate.components.data.records import Entry
from striate.components.features.extractor import Extractor
from striate.components.features.placement import Placement, whole_pixels
from striate.components.features.store import FILE_OVERHEAD, FeatureStore
from striate.components.tasks.learner import Arrays, CachingLearner, Learner
from striate.components.train import augment
from striate.models.backbones.dinov2 import Dinov2


@dataclass(frozen=True)
class ImageView:
    """One view of one record's image."""

    encoded: bytes  # JPEG or PNG
    content: str  # a digest of those bytes
    placement: Placement


class FeatureSource:
    def __init__(self, learner: CachingLearner, backbone: Dinov2, store: FeatureStore, precision: str) -> None:
        """The backbone's weights are read at first use, so they may still be loaded after this."""
        self.learner = learner
        self.backbone = backbone
        self.store = store
        self.precision = precision
        self.settings = learner.setup.augment
        self.names = backbone.cached_names()
        # With the last block's, for a head's warm-up and for a later run with less time. If that block learns, its
        # features are right only before the first update.
        self.all_names = sorted({*self.names, *backbone.cached_names(head_only=True)})
        twins = flipped_classes(learner.setup.classes)
        self._may_flip = self.settings.flip and -1 not in twins
        # A mirrored map still tells a left door from a right one, so it would contradict its swapped labels.
        self._may_mirror_maps = self._may_flip and learner.mirrors_maps and twins == sorted(twins)
        self._lock = threading.Lock()
        self._extractors: dict[tuple[str, ...], Extractor] = {}

    @property
    def needs_pixels(self) -> bool:
        """Whether the network reads the pixels as well, as a pyramid's finer levels do."""
        return not self.backbone.options.top

    # Views

    def eval_view(self, entry: Entry) -> ImageView:
        (encoded,) = records.stored_views(entry, ["image"])
        return ImageView(encoded, digest(encoded), self.learner.eval_placement(entry.summary))

    def train_view(self, entry: Entry, number: int) -> ImageView:
        """View 0 is the plain image, and view 1 its mirror image. The others are random, and alternate likewise.

        They follow from the image and not from the run's seed, so that runs can share them.
        """
        (encoded,) = records.stored_views(entry, ["image"])
        content = digest(encoded)
        placement = self.learner.train_placement(entry.summary, np.ones(2))
        if number > int(self._may_flip):
            zoom, position = augment.zoom_and_position(
                self.settings, np.random.default_rng([int(content, 16), number]).random(4)
            )
            placement = self.learner.train_placement(entry.summary, zoom)
            placement = placement._replace(
                shift=whole_pixels(position * np.subtract(placement.canvas, placement.extent))
            )
        return ImageView(encoded, content, placement._replace(flip=self._may_flip and number % 2 == 1))

    # Examples, as the input pipeline adds them to their records

    def eval_examples(self, entries: list[Entry], names: list[str] | None = None) -> list[Arrays]:
        views = [self.eval_view(entry) for entry in entries]
        features = self.features(views, names or self.names)
        return [own | {"placement": view.placement.as_array()} for view, own in zip(views, features, strict=True)]

    def train_examples(self, rows: list[tuple[Entry, int]]) -> list[Arrays]:
        """For each record and its position in the training order, a random crop of a random view."""
        randoms = [np.random.default_rng([self.learner.setup.seed, position, 0]) for _, position in rows]
        count = self.settings.views or 1
        views = [
            self.train_view(entry, int(random.integers(count)))
            for (entry, _), random in zip(rows, randoms, strict=True)
        ]
        return list(map(self._random_crop, views, self.features(views, self.names), randoms, strict=True))

    def _random_crop(self, view: ImageView, features: Arrays, random: np.random.Generator) -> Arrays:
        """Crops along the edges of patches, so that the maps can be cropped with the pixels."""
        placement = view.placement
        if self.needs_pixels:
            size = self.learner.train_canvas
            stride = self.backbone.patch_stride
            top, left = random.integers(np.subtract(placement.canvas, size) // stride + 1).tolist()
            placement = placement.crop((top * stride, left * stride), size)
            step = -1 if self._may_mirror_maps and random.random() < 0.5 else 1
            placement = placement._replace(flip=placement.flip != (step < 0))
            cells = np.s_[top : top + size[0] // stride, left : left + size[1] // stride]
            features = {name: x[cells][:, ::step] if x.ndim == 3 else x for name, x in features.items()}
        return features | {"placement": placement.as_array()}

    # The store

    def key(self, view: ImageView, name: str) -> str:
        return digest([self._methods[name], view.content, view.placement])

    @functools.cached_property
    def _methods(self) -> dict[str, str]:
        """For each kind of features, a digest of all that they depend on besides the view."""
        weight_digest = functools.cache(lambda index: hashlib.sha256(self.backbone.weights[index].numpy()).hexdigest())
        indexes = {id(weight): index for index, weight in enumerate(self.backbone.weights)}
        method = [self.store.method, self.precision, self.backbone.patch_stride]
        return {
            name: digest([*method, name, [weight_digest(indexes[id(x)]) for x in self.backbone.weights_behind(name)]])
            for name in self.all_names
        }

    def size_of(self, view: ImageView) -> int:
        """About how many bytes the view's features take."""
        cells = math.prod(math.ceil(side / self.backbone.patch_stride) for side in view.placement.canvas)
        numbers = [cells if name.startswith("patches") else 2 for name in self.all_names]
        return sum(2 * self.backbone.width * count + FILE_OVERHEAD for count in numbers)

    def is_stored(self, view: ImageView, names: Iterable[str]) -> bool:
        return all(self.store.touch(self.key(view, name)) for name in names)

    def features(self, views: list[ImageView], names: list[str]) -> list[Arrays]:
        found = {view: self._read(view, names) for view in views}
        if missing := [view for view, features in found.items() if features is None]:
            computed = parallel.parallel_map(lambda view: self.compute(view, names)[0], missing)
            found |= dict(zip(missing, computed, strict=True))
        return [{name: (found[view] or {})[name] for name in names} for view in views]

    def _read(self, view: ImageView, names: list[str]) -> Arrays | None:
        features = {}
        for name in names:
            if (values := self.store.read(self.key(view, name))) is None:
                return None
            features[name] = values
        return features

    def compute(self, view: ImageView, names: list[str]) -> tuple[Arrays, bool]:
        """These features and those that training reads, and whether the store had room for them."""
        wanted = tuple(sorted({*names, *self.names}))
        with self._lock:
            if wanted not in self._extractors:
                self._extractors[wanted] = Extractor(self.backbone, list(wanted), self.precision)
        features = self._extractors[wanted](view.encoded, view.placement)
        return features, all(self.store.write(self.key(view, name), features[name]) for name in wanted)


def feature_source(learner: Learner, store: FeatureStore, precision: str) -> FeatureSource | None:
    """None unless some of the network can be cached. Rotation and mixup need pixels for every block."""
    backbone = learner.backbone
    settings = learner.setup.augment
    if not (isinstance(learner, CachingLearner) and isinstance(backbone, Dinov2) and backbone.cached_names()):
        return None
    needs_fresh_pixels = settings.views == 0 or settings.rotation or settings.mixup
    return None if needs_fresh_pixels else FeatureSource(learner, backbone, store, precision)
