"""The export step: one ONNX file from pixels to results, proven equal to Keras on real images."""

import json
from pathlib import Path

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from striate.components import images, model_file, version_files
from striate.components import records as shards
from striate.components.artifact import Artifact
from striate.components.dataset import Labels
from striate.components.onnx_operators import HANDLERS, fuse_hard_sigmoids
from striate.components.train import build_learner
from striate.components.training import weights
from striate.components.training.learner import Learner, Setup
from striate.configs.errors import StriateError

OPSET = 18
SIGNATURE = [tf.TensorSpec((None, None, None, 3), tf.uint8, name="image")]
# (images, size) for the parity check. None keeps a stored image's own size.
TRIALS = [(1, None), (1, (517, 333)), (3, (97, 130)), (1, (33, 20))]


def export(labels: Labels, trained: Artifact, records: Artifact, out: Path) -> None:
    photos = [images.decode(shards.stored_image(entry)).image for entry in shards.entries(records, "val")[:6]]
    with tf.device("/CPU:0"):  # a GPU's float32 products are rounded to fewer bits, which would fail the check
        learner = restored(trained.folder)
        write(learner, labels, out / version_files.MODEL)
        verify(learner, out / version_files.MODEL, photos)


def restored(folder: Path) -> Learner:
    values, metadata = weights.read(folder / version_files.WEIGHTS)
    setup = Setup.model_validate_json(metadata["setup"])
    learner = build_learner(setup)  # in float32, whatever it trained in
    weights.assign(weights.named_weights(learner.model), values)
    return learner


def write(learner: Learner, labels: Labels, path: Path) -> None:
    model, setup = convert(learner), learner.setup
    described = {
        "striate_format": model_file.FORMAT,
        "task": setup.task,
        "classes": json.dumps(setup.classes),
        "details": json.dumps({"image_size": setup.image_size, **labels.encoding, **labels.display}),
    }
    onnx.helper.set_model_props(model, described)
    onnx.save(model, path)


def convert(learner: Learner) -> onnx.ModelProto:
    order: list[str] = []  # tracing sorts the outputs by name; callers who take them by position expect the task's

    @tf.function(input_signature=SIGNATURE, autograph=False)
    def serve(image: tf.Tensor) -> dict[str, tf.Tensor]:
        order[:] = outputs = learner.serve(image)
        return outputs

    model, _ = tf2onnx.convert.from_function(serve, SIGNATURE, OPSET, custom_op_handlers=dict(HANDLERS))
    model.graph.output.sort(key=lambda output: order.index(output.name))
    fuse_hard_sigmoids(model.graph)
    del model.opset_import[:]  # the custom handlers leave a domain behind that no node uses
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    for dimension, name in zip(model.graph.input[0].type.tensor_type.shape.dim, "NHW", strict=False):
        dimension.dim_param = name
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "N"
    try:
        onnx.checker.check_model(model)  # tf2onnx passes an operator that it lacks through in silence
    except onnx.checker.ValidationError as error:
        raise StriateError(f"The network cannot be converted to ONNX: {str(error).splitlines()[0]}") from None
    return model


def verify(learner: Learner, path: Path, photos: list) -> None:
    """Keras runs eagerly here, so a fault of tracing shows too."""
    exported, turn = model_file.ModelFile(path), 0
    for count, size in TRIALS:
        chosen = [photos[(turn := turn + 1) % len(photos)] for _ in range(count)]
        batch = np.stack([photo.resize(size or images.within(photo.size, 1024)) for photo in chosen])
        expected = {name: values.numpy() for name, values in learner.serve(tf.constant(batch)).items()}
        actual = exported.run(batch)
        is_alike = all(actual[name].shape == values.shape for name, values in expected.items())
        if problem := learner.disagreement(expected, actual) if is_alike else "the outputs have other shapes":
            raise StriateError(
                f"The ONNX file disagrees with Keras on images of the shape {batch.shape}: {problem}.",
                "Nothing was registered. Install the library versions in uv.lock; if they are, please report this.",
            )
