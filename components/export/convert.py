"""Converts a model, as it is served, to ONNX."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from striate.components.data.labels import Labels
from striate.components.export.ensemble import Ensemble
from striate.components.export.fusions import fuse
from striate.components.export.onnx_operators import HANDLERS
from striate.components.inference import helper_models, model_file
from striate.components.tasks.learner import Tensors
from striate.configs.errors import StriateError
from striate.configs.tasks import TASKS

OPSET = 18
HUGE_KERNEL = 4_000_000  # elements; more than in any ResNet kernel, into which batch norm is to be folded
HUGE_MATRIX = 100_000  # nothing is folded into a dense layer's kernel, and a transformer has dozens


def write_onnx(ensemble: Ensemble, labels: Labels, path: Path) -> None:
    """`labels` are ingest's, and supply the display fields."""
    setup = ensemble.setup
    model = convert(ensemble.serve, setup.task, ensemble.weights)
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "N"
    first = ensemble.members[0]
    helpers = {name: convert(function, setup.task) for name, function in first.helper_functions().items()}
    metadata = {
        "striate_format": model_file.FORMAT,
        "task": setup.task,
        "classes": json.dumps(setup.classes),
        "details": json.dumps({"image_size": setup.image_size, **setup.label_encoding, **labels.display}),
        "averaging": json.dumps({"flip": ensemble.flip, "crops": ensemble.crops}),
        **first.metadata(),
        **{name: helper_models.as_text(helper.SerializeToString()) for name, helper in helpers.items()},
    }
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)


def convert(function: Callable[..., Tensors], task: str, weights: Sequence[keras.Variable] = ()) -> onnx.ModelProto:
    """`function` takes the task's inputs. `weights` are those that it reads, if any of them may be huge."""
    inputs = TASKS[task].inputs
    # tf2onnx holds dozens of copies of each constant: 20 GB for VGG. So huge kernels pass through it as inputs.
    huge = [weight for weight in weights if _is_huge(weight)]
    kernels = {f"kernel_{number}": weight for number, weight in enumerate(huge)}
    signature = [tf.TensorSpec((None, None, None, 3), tf.uint8, name=name) for name in inputs]
    signature += [tf.TensorSpec(weight.shape, weight.dtype, name=name) for name, weight in kernels.items()]
    order: list[str] = []  # tracing sorts the outputs by name; callers who take them by position expect the task's

    @tf.function(input_signature=signature, autograph=False)
    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        views = len(inputs)
        with keras.StatelessScope(list(zip(huge, tensors[views:], strict=True))):
            order[:] = outputs = function(*tensors[:views])
        return outputs

    model, _ = tf2onnx.convert.from_function(serve, signature, OPSET, custom_op_handlers=dict(HANDLERS))
    for tensor in [tensor for tensor in model.graph.input if tensor.name in kernels]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(kernels[tensor.name].numpy(), tensor.name))
        model.graph.input.remove(tensor)
    model.graph.output.sort(key=lambda output: order.index(output.name))
    fuse(model.graph)
    del model.opset_import[:]  # the custom handlers leave a domain behind that no node uses
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    for tensor in model.graph.input:
        for dimension, name in zip(tensor.type.tensor_type.shape.dim, "NHW", strict=False):
            dimension.dim_param = name
    try:
        onnx.checker.check_model(model)  # tf2onnx does not raise on an unsupported operator
    except onnx.checker.ValidationError as error:
        raise StriateError(f"The network cannot be converted to ONNX: {str(error).splitlines()[0]}") from None
    return model


def _is_huge(weight: keras.Variable) -> bool:
    return np.prod(weight.shape) > (HUGE_MATRIX if len(weight.shape) == 2 else HUGE_KERNEL)
