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
from striate.components.data import records
from striate.components.data.records import Entry
from striate.components.tasks.learner import Learner, Tensors

Rows = Iterator[tuple[Entry, int]]  # a record, and its position in the infinite training order or in the split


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


def train_dataset(learner: Learner, order: Order, first_step: int, global_batch: int, part: range) -> tf.data.Dataset:
    """The examples at the indexes `part` of every global batch, from `first_step` on."""

    def rows() -> Rows:
        for step in itertools.count(first_step):
            yield from ((order[step * global_batch + slot], step * global_batch + slot) for slot in part)

    def example(record: Tensors, position: tf.Tensor) -> Tensors:
        seed = tf.stack([tf.constant(learner.setup.seed, tf.int64), position])
        return {**learner.train_transform(record, seed), "slot": position % global_batch}

    return _examples(learner, rows, example)


def eval_dataset(learner: Learner, entries: list[Entry], global_batch: int, part: range) -> tf.data.Dataset:
    """Every entry once. The last batch is padded with copies whose `is_real` is false."""

    def rows() -> Rows:
        for start in range(0, len(entries), global_batch):
            yield from ((entries[min(start + slot, len(entries) - 1)], start + slot) for slot in part)

    def example(record: Tensors, position: tf.Tensor) -> Tensors:
        return {**learner.eval_transform(record), "is_real": position < len(entries)}

    return _examples(learner, rows, example)


def _examples(
    learner: Learner, rows: Callable[[], Rows], example: Callable[[Tensors, tf.Tensor], Tensors]
) -> tf.data.Dataset:
    kinds = tasks.reader_for(learner.setup.task).features

    def chunks() -> Iterator[tuple[np.ndarray, list[int]]]:
        remaining = rows()
        while chunk := list(itertools.islice(remaining, 32)):  # a call into Python costs more than a read
            yield np.array([records.payload(entry) for entry, _ in chunk], object), [position for _, position in chunk]

    signature = (tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64))
    convert = tf.autograph.experimental.do_not_convert(
        lambda record, position: example(parse_record(record, kinds), position)
    )
    return tf.data.Dataset.from_generator(chunks, output_signature=signature).unbatch().map(convert, tf.data.AUTOTUNE)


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
            # This operator reads PNG too. Its default, fast DCT would differ from Pillow's, which serving uses.
            values[name] = tf.io.decode_jpeg(values[name], channels=3, dct_method="INTEGER_ACCURATE")
    return values
