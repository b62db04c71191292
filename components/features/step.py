"""The features step: runs a transformer's frozen blocks on every view that the store lacks."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable
from pathlib import Path

from striate.components.core import parallel
from striate.components.core.observer import SILENT, Observer
from striate.components.core.sampling import stratified_sample
from striate.components.data import records as shards
from striate.components.features.result import KEYS, FeaturesResult
from striate.components.features.source import FeatureSource, ImageView, feature_source
from striate.components.features.store import FeatureStore
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.tasks.learner import WARM_START_EXAMPLES, Setup
from striate.components.train import devices, weights
from striate.components.train.build import build_learner

TIME_SHARE = 0.8  # of `train.minutes`, at most
LazyView = Callable[[], ImageView]  # holding every image at once would take too much memory


def features(
    setup: Setup,
    records: PreprocessArtifact,
    store: FeatureStore,
    out: Path,
    weights_file: Path | None = None,
    observer: Observer = SILENT,
) -> FeaturesResult:
    """Stops early when the store is full or the time is up. Training computes whatever is left."""
    deadline = time.monotonic() + TIME_SHARE * 60 * (setup.train.minutes or math.inf)
    entries = shards.entries(records, "train")
    learner = build_learner(setup, [entry.summary for entry in entries])
    source = feature_source(learner, store, devices.precision(setup.train, setup.model.backbone))
    if source is None:
        return FeaturesResult()
    weights_file = weights_file or weights.published_file(setup.model.backbone)
    assert weights_file
    weights.load(learner, weights_file)
    views = _views(source, entries, shards.entries(records, "val")[: setup.train.val_examples])
    keys = set()
    missing = []
    for lazy_view in views:
        view = lazy_view()
        keys |= {source.key(view, name) for name in source.all_names}
        if not source.is_stored(view, source.names):
            missing.append((lazy_view, source.size_of(view)))
    (out / KEYS).write_text("\n".join(sorted(keys)))
    store.make_room(sum(size for _, size in missing), keys)
    computed = _compute(source, [lazy_view for lazy_view, _ in missing], deadline, observer)
    return FeaturesResult(computed=computed, reused=len(views) - len(missing), postponed=len(missing) - computed)


def _views(source: FeatureSource, train: list[shards.Entry], val: list[shards.Entry]) -> list[LazyView]:
    """In the order of their need: validation, then each view of the training images as a head's warm-up reads them."""
    settings = source.learner.setup.train
    needed = max(WARM_START_EXAMPLES, settings.steps * settings.batch_size) if settings.steps else len(train)
    train = stratified_sample(train, needed, lambda entry: entry.stratum)
    numbers = range(source.settings.views or 1 if source.learner.needs_updates else 1)
    return [
        *(functools.partial(source.eval_view, entry) for entry in val),
        *(functools.partial(source.train_view, entry, number) for number, entry in itertools.product(numbers, train)),
    ]


def _compute(source: FeatureSource, views: list[LazyView], deadline: float, observer: Observer) -> int:
    """Returns how many were stored."""
    done = 0
    outcomes = parallel.parallel_map(lambda lazy_view: source.compute(lazy_view(), source.all_names)[1], views)
    with contextlib.closing(outcomes):
        for is_stored in outcomes:
            done += is_stored
            observer.progress(done, len(views), "views")
            if not is_stored or time.monotonic() > deadline:
                break
    return done
