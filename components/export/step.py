"""The export step: one ONNX file from pixels to results, proven equal to Keras on real images."""

import json
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from striate.components.core import version_files
from striate.components.core.artifact import Artifact
from striate.components.data import images
from striate.components.data import records as shards
from striate.components.data.dataset import Labels
from striate.components.export.ensemble import Ensemble
from striate.components.export.onnx_operators import HANDLERS, fuse_hard_sigmoids
from striate.components.inference import model_file
from striate.components.tasks.learner import Learner, Setup
from striate.components.train import weights
from striate.components.train.step import build_learner
from striate.configs.errors import InputError, StriateError
from striate.configs.schema import Export

OPSET = 18
HUGE_KERNEL = 4_000_000  # numbers; more than any ResNet's, whose kernels int8 needs as constants
# (images, size) for the parity check. None keeps a stored image's own size.
TRIALS = [(1, None), (1, (517, 333)), (3, (97, 130)), (1, (33, 20))]


def export(settings: Export, labels: Labels, trained: Artifact, records: Artifact, out: Path) -> None:
    photos = [
        images.combine_views([*map(images.decode, shards.stored_views(e))]) for e in shards.entries(records, "val")[:6]
    ]
    with tf.device("/CPU:0"):  # a GPU's float32 products are rounded to fewer bits, which would fail the check
        members = [restore_learner(path) for path in version_files.all_weights(trained.folder)]
        served = (
            members[0] if len(members) == 1 and not (settings.flip or settings.crops) else Ensemble(members, settings)
        )
        write(served, labels, out / version_files.MODEL)
        verify(served, out / version_files.MODEL, photos)


def restore_learner(path: Path) -> Learner:
    values, metadata = weights.read(path)
    if "setup" not in metadata:
        raise InputError(f"{path} was not written by Striate.", "Name a registered model, or its weights.safetensors.")
    learner = build_learner(Setup.model_validate_json(metadata["setup"]))  # in float32, whatever it trained in
    weights.assign(weights.named_weights(learner.model), values)
    return learner


def write(learner: Learner | Ensemble, labels: Labels, path: Path) -> None:
    model = convert(learner)
    setup = learner.setup
    described = {
        "striate_format": model_file.FORMAT,
        "task": setup.task,
        "classes": json.dumps(setup.classes),
        "details": json.dumps({"image_size": setup.image_size, **setup.label_encoding, **labels.display}),
    }
    onnx.helper.set_model_props(model, described)
    onnx.save(model, path)


def convert(learner: Learner | Ensemble) -> onnx.ModelProto:
    # tf2onnx holds dozens of copies of each constant: 20 GB for VGG. So huge kernels pass through it as inputs.
    huge = [weight for weight in learner.weights if np.prod(weight.shape) > HUGE_KERNEL]
    kernels = {f"kernel_{number}": weight for number, weight in enumerate(huge)}
    signature = [tf.TensorSpec((None, None, None, 3), tf.uint8, name=name) for name in learner.inputs]
    signature += [tf.TensorSpec(weight.shape, weight.dtype, name=name) for name, weight in kernels.items()]
    order: list[str] = []  # tracing sorts the outputs by name; callers who take them by position expect the task's

    @tf.function(input_signature=signature, autograph=False)
    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        views = len(learner.inputs)
        with keras.StatelessScope(list(zip(huge, tensors[views:], strict=True))):
            order[:] = outputs = learner.serve(*tensors[:views])
        return outputs

    model, _ = tf2onnx.convert.from_function(serve, signature, OPSET, custom_op_handlers=dict(HANDLERS))
    for tensor in [tensor for tensor in model.graph.input if tensor.name in kernels]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(kernels[tensor.name].numpy(), tensor.name))
        model.graph.input.remove(tensor)
    model.graph.output.sort(key=lambda output: order.index(output.name))
    fuse_hard_sigmoids(model.graph)
    del model.opset_import[:]  # the custom handlers leave a domain behind that no node uses
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    for tensor in model.graph.input:
        for dimension, name in zip(tensor.type.tensor_type.shape.dim, "NHW", strict=False):
            dimension.dim_param = name
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "N"
    try:
        onnx.checker.check_model(model)  # tf2onnx passes an operator that it lacks through in silence
    except onnx.checker.ValidationError as error:
        raise StriateError(f"The network cannot be converted to ONNX: {str(error).splitlines()[0]}") from None
    return model


def verify(learner: Learner | Ensemble, path: Path, photos: list[images.Photo]) -> None:
    """Keras runs eagerly here, so a fault of tracing shows too."""
    exported = model_file.ModelFile(path)
    turn = 0
    for count, size in TRIALS:
        chosen = [photos[(turn := turn + 1) % len(photos)] for _ in range(count)]
        views = zip(*([photo.image, *photo.others] for photo in chosen), strict=True)
        batches = [np.stack([one.resize(size or images.within(one.size, 1024)) for one in view]) for view in views]
        expected = {name: values.numpy() for name, values in learner.serve(*map(tf.constant, batches)).items()}
        actual = exported.run(*batches)
        is_alike = all(actual[name].shape == values.shape for name, values in expected.items())
        if problem := learner.check_parity(expected, actual) if is_alike else "the outputs have other shapes":
            raise StriateError(
                f"The ONNX file disagrees with Keras on images of the shape {batches[0].shape}: {problem}.",
                "Nothing was registered. Install the library versions in uv.lock; if they are, please report this.",
            )
