"""The parity check: onnxruntime's outputs must match Keras's, on real images of several sizes."""

import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from striate.components.data import images
from striate.components.export.ensemble import Ensemble
from striate.components.inference.model_file import ModelFile
from striate.components.tasks.learner import Arrays, Learner, Tensors
from striate.configs.errors import StriateError

# The batch size and the image size of each trial. None keeps a stored image's own.
TRIALS = [(1, None), (1, (517, 333)), (3, (97, 130)), (1, (33, 20))]
MAX_SIDE = 1024
Trial = list[np.ndarray]  # a batch for each of the model's inputs


def verify(ensemble: Ensemble, path: Path, photos: list[images.Photo]) -> None:
    """Keras runs eagerly here, so tracing bugs are caught too."""
    learner = ensemble.members[0]
    trials = _trials(photos)
    outputs = _compare(learner, ensemble.serve, path, trials)
    with tempfile.TemporaryDirectory() as scratch:
        variant = Path(scratch, path.name)
        if serve := learner.parity_fallback(outputs, path, variant):
            _compare(learner, serve, variant, trials)


def _trials(photos: list[images.Photo]) -> list[Trial]:
    supply = itertools.cycle(photos)
    trials = []
    for count, size in TRIALS:
        views = zip(*([photo.image, *photo.others] for photo in itertools.islice(supply, count)), strict=True)
        trials.append(
            [np.stack([image.resize(size or images.within(image.size, MAX_SIDE)) for image in view]) for view in views]
        )
    return trials


def _compare(learner: Learner, serve: Callable[..., Tensors], path: Path, trials: list[Trial]) -> list[Arrays]:
    """Returns Keras's outputs."""
    exported = ModelFile(path)
    outputs = []
    for batches in trials:
        expected = {name: values.numpy() for name, values in serve(*map(tf.constant, batches)).items()}
        actual = exported.run(*batches)
        has_shapes = all(actual[name].shape == values.shape for name, values in expected.items())
        if problem := learner.check_parity(expected, actual) if has_shapes else "the outputs have other shapes":
            raise StriateError(
                f"The ONNX file disagrees with Keras on images of the shape {batches[0].shape}: {problem}.",
                "Nothing was registered. Install the library versions in uv.lock; if they are, please report this.",
            )
        outputs.append(expected)
    return outputs
