"""Per-layer summary of a trained network: shapes, FLOPs, receptive fields and activations on real images."""

import re
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from striate.components.tasks.learner import Learner
from striate.models.network import Call, all_layers, recorded_calls

BATCH = 2
Field = tuple[float, float]  # the receptive field and the stride, in input pixels along the rows
CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
UPSAMPLERS = ("Conv2DBackpropInput", "Conv3DBackpropInputV2", "ResizeBilinear", "ResizeNearestNeighbor")


@dataclass
class Layer:
    name: str
    shape: list[int]  # of its output for one image
    parameters: int
    flops: int  # two for each multiplication by a weight
    receptive_field: int | None  # None if the layer pools over a whole image or region
    units: int
    dead_units: int  # whose output is constant over all images and positions
    maps: np.ndarray  # the first image's output
    kernel: np.ndarray


def layers(learner: Learner, views: list[np.ndarray]) -> list[Layer]:
    """Every layer with a kernel, in the order they run. Each view is uint8 [N, H, W, 3] at the probe's size."""
    with_kernels = [x for x in all_layers(learner.model) if isinstance(getattr(x, "kernel", None), keras.Variable)]
    calls: list[Call] = []

    def probe(*pixels: tf.Tensor) -> list[tuple[tf.Tensor, tf.Tensor]]:
        with recorded_calls(with_kernels) as recorded:
            learner.probe(*pixels)
        calls[:] = recorded
        return [(tf.size(call.input), call.output) for call in calls]

    specs = [tf.TensorSpec((BATCH, *view.shape[1:]), tf.float32) for view in views]
    traced = tf.function(probe, autograph=False).get_concrete_function(*specs)
    fields = _receptive_fields(traced.graph)
    by_layer: dict[int, Layer] = {}
    ranges: dict[int, list[np.ndarray]] = {}
    for start in range(0, len(views[0]), BATCH):
        batches = [tf.constant(view.take(range(start, start + BATCH), 0, mode="wrap"), tf.float32) for view in views]
        for (layer, source, symbol), (inputs, output) in zip(calls, traced(*batches), strict=True):
            values = output.numpy()
            kernel = np.asarray(layer.kernel)
            units = values.reshape(-1, values.shape[-1])
            ranges.setdefault(id(layer), []).extend([units.min(0), units.max(0)])
            if not start:
                field = fields.get(symbol.op.name)
                summary = Layer(
                    name=layer.name,
                    shape=list(values.shape[1:] if len(values) == BATCH else (len(values) // BATCH, *values.shape[1:])),
                    parameters=parameters(layer),
                    flops=0,
                    receptive_field=round(field[0]) if field else None,
                    units=values.shape[-1],
                    dead_units=0,
                    maps=values[0],
                    kernel=kernel,
                )
                # A transposed convolution applies its kernel once for each input cell, and any other for each output.
                is_transposed = values.ndim > 2 and values.shape[1] > source.shape[1]
                positions = int(inputs) // source.shape[-1] if is_transposed else len(units)
                by_layer.setdefault(id(layer), summary).flops += 2 * kernel.size * positions // BATCH
    for key, layer in by_layer.items():
        layer.dead_units = int(np.sum(np.ptp(ranges[key], axis=0) < 1e-6))
    return list(by_layer.values())


def parameters(model: keras.Layer) -> int:
    learnt = [weight for weight in model.weights if not re.search(r"running_|moving_|input\.", weight.name)]
    return sum(int(np.prod(weight.shape)) for weight in learnt)


def _receptive_fields(graph: tf.Graph) -> dict[str, Field]:
    """By op name. Where a feature map meets a global pool, as in squeeze-and-excite, the map's own field is kept."""
    fields: dict[str, Field] = {}
    for op in graph.get_operations():
        known = [fields[x.op.name] for x in op.inputs if x.op.name in fields]
        shape = op.outputs[0].shape if op.outputs else tf.TensorShape(None)
        if op.type == "Placeholder" and op.outputs[0].dtype == tf.float32:
            fields[op.name] = (1, 1)
        if not known or op.type in ("Shape", "Size", "CropAndResize"):
            continue
        size = max(known)[0]
        stride = min(field[1] for field in known)
        if op.type in (*CONVOLUTIONS, "MaxPool", "AvgPool"):
            is_pool = op.type not in CONVOLUTIONS
            reach = (
                op.get_attr("ksize")[1] - 1 if is_pool else (op.inputs[1].shape[0] - 1) * op.get_attr("dilations")[1]
            )
            size = size + reach * stride
            stride = stride * op.get_attr("strides")[1]
        elif op.type in UPSAMPLERS:
            source = next(x for x in op.inputs if x.op.name in fields)
            if op.type != "ResizeNearestNeighbor":  # interpolation reaches one more cell
                size += stride
            stride = stride * source.shape[1] / shape[1]
        elif (op.type == "Mean" and 1 in np.ravel(tf.get_static_value(op.inputs[1]))) or (
            op.type == "Reshape" and shape.rank == 2 and shape[1] != op.inputs[0].shape[-1]
        ):
            continue
        fields[op.name] = (size, stride)
    return fields
