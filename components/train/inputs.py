"""Batches from the shards.

Records are read by position, so every epoch is a true shuffle of the whole split, each device reads only its own
share, and the batch of any step is known without reading those before it.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from striate.components import tasks
from striate.components.core import parallel
from striate.components.data import records
from striate.components.data.records import Entry
from striate.components.features.source import FeatureSource
from striate.components.tasks.learner import FEATURES, Arrays, Learner, Tensors
from striate.components.train import augment

CHUNK = 32  # records in each call into Python, which costs more than a read
Row = tuple[Entry, int]  # a record, and its position in the infinite training order or in the split
Rows = Iterator[Row]


class Order:
    """The infinite sequence of training examples, with a new permutation for each epoch."""

    def __init__(self, entries: list[Entry], seed: int) -> None:
        self.entries = entries
        self._permutation = functools.lru_cache(4)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(entries))
        )

    def __getitem__(self, position: int) -> Entry:
        epoch, index = divmod(position, len(self.entries))
        return self.entries[self._permutation(epoch)[index]]


class Inputs:
    """A learner's examples. With a `source`, they come with their cached features."""

    def __init__(self, learner: Learner, source: FeatureSource | None = None) -> None:
        self.learner = learner
        self.source = source

    def train_dataset(
        self, order: Order, first_step: int, global_batch: int, part: range, with_pixels: bool = False
    ) -> tf.data.Dataset:
        """The examples at the indexes `part` of every global batch, from `first_step` on.

        `with_pixels` keeps the pixels even if the network does not read them.
        """

        def rows() -> Rows:
            for step in itertools.count(first_step):
                yield from ((order[step * global_batch + slot], step * global_batch + slot) for slot in part)

        def example(record: Tensors, position: tf.Tensor) -> Tensors:
            seed = tf.stack([tf.constant(self.learner.setup.seed, tf.int64), position])
            return {**self.learner.train_transform(record, seed), "slot": position % global_batch}

        return self._examples(rows, example, self.source.train_examples if self.source else None, with_pixels)

    def eval_dataset(
        self, entries: list[Entry], global_batch: int, part: range, names: list[str] | None = None
    ) -> tf.data.Dataset:
        """Every entry once. The last batch is padded with copies whose `is_real` is false.

        `names` are the cached features to add, if not those that training reads.
        """
        source = self.source

        def rows() -> Rows:
            for start in range(0, len(entries), global_batch):
                yield from ((entries[min(start + slot, len(entries) - 1)], start + slot) for slot in part)

        def example(record: Tensors, position: tf.Tensor) -> Tensors:
            return {**self.learner.eval_transform(record), "is_real": position < len(entries)}

        features_of = (lambda chunk: source.eval_examples([entry for entry, _ in chunk], names)) if source else None
        return self._examples(rows, example, features_of)

    def _examples(
        self,
        rows: Callable[[], Rows],
        example: Callable[[Tensors, tf.Tensor], Tensors],
        features_of: Callable[[list[Row]], list[Arrays]] | None,
        with_pixels: bool = False,
    ) -> tf.data.Dataset:
        kinds = tasks.reader_for(self.learner.setup.task).features
        drops_pixels = bool(self.source and not self.source.needs_pixels and not with_pixels)

        def chunks() -> Iterator[tuple[np.ndarray, list[int], Arrays]]:
            remaining = rows()
            while chunk := list(itertools.islice(remaining, CHUNK)):
                payloads = np.array([records.payload(entry) for entry, _ in chunk], object)
                features = features_of(chunk) if features_of else [{}]
                stacked = {name: np.stack([own[name] for own in features]) for name in features[0]}
                yield payloads, [position for _, position in chunk], stacked

        def convert(payload: tf.Tensor, position: tf.Tensor, features: Tensors) -> Tensors:
            placement = {name: values for name, values in features.items() if name == "placement"}
            tensors = example(parse_record(payload, kinds) | placement, position)
            tensors |= {FEATURES + name: values for name, values in features.items() if name != "placement"}
            return {name: values for name, values in tensors.items() if not (drops_pixels and name == "image")}

        first = features_of([next(rows())])[0] if features_of else {}
        specs = {name: tf.TensorSpec((None, *values.shape), values.dtype) for name, values in first.items()}
        signature = (tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64), specs)
        dataset = tf.data.Dataset.from_generator(chunks, output_signature=signature).unbatch()
        # The autotuner's thread sleeps for up to a minute at a time. About one iterator in five fails to wake it when
        # it is deleted, and then waits for it.
        options = tf.data.Options()
        options.autotune.enabled = False
        return dataset.map(tf.autograph.experimental.do_not_convert(convert), parallel.CORES).with_options(options)


def parse_record(record: tf.Tensor, features: dict[str, records.Kind]) -> Tensors:
    features = {"image": records.IMAGE, **features}
    specs = {
        name: tf.io.FixedLenSequenceFeature([], tf.as_dtype(kind.dtype), allow_missing=True)
        if kind.is_list
        else tf.io.FixedLenFeature([], tf.as_dtype(kind.dtype))
        for name, kind in features.items()
    }
    values = tf.io.parse_single_example(record, specs)
    for name, kind in features.items():
        if kind is records.IMAGE:
            values[name] = augment.decode_image(values[name])
    return values
