"""Conversions for TensorFlow operators that tf2onnx lacks or turns into something slow."""

from typing import Any

import numpy as np
from onnx import TensorProto
from tf2onnx import utils


class Builder:
    """Adds ONNX nodes to tf2onnx's graph, and puts the last in place of a TensorFlow node."""

    def __init__(self, graph: Any, node: Any) -> None:
        self.graph = graph
        self.node = node

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [
            value
            if isinstance(value, str)
            else self.graph.make_const(utils.make_name("constant"), np.asarray(value)).output[0]
            for value in inputs
        ]
        return self.graph.make_node(operator, names, attr=attributes).output[0]

    def finish(self, result: str) -> None:
        graph = self.graph
        node = self.node
        shapes = node.output_shapes
        types = node.output_dtypes
        graph.remove_node(node.name)
        graph.make_node("Identity", [result], name=node.name, outputs=node.output, shapes=shapes, dtypes=types)


def antialiased_resize(graph: Any, node: Any, *_: Any) -> None:
    """ScaleAndTranslate, as `resizing.resize` uses it: to a size, with no translation."""
    add = Builder(graph, node)
    pixels, size = node.input[:2]
    planes = add("Cast", add("Transpose", pixels, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    sizes = add("Concat", add("Shape", planes, end=2), add("Cast", size, to=TensorProto.INT64), axis=0)
    resized = add("Resize", planes, "", "", sizes, mode="linear", antialias=1, exclude_outside=1)
    add.finish(add("Transpose", resized, perm=[0, 2, 3, 1]))


def roi_align(graph: Any, node: Any, *_: Any) -> None:
    """CropAndResize, for crops that lie within the map, as one RoiAlign instead of a loop over boxes."""
    add = Builder(graph, node)
    features, crops, image_index, _size = node.input
    size = int(node.inputs[3].get_tensor_value()[0])
    planes = add("Transpose", features, perm=[0, 3, 1, 2])
    sides = add("Cast", add("Gather", add("Shape", planes), [2, 3, 2, 3]), to=TensorProto.FLOAT)
    # A crop names its first and last samples, (y1, x1, y2, x2); RoiAlign wants the bins' outer edges, (x1, y1, x2, y2).
    samples = add("Mul", crops, add("Sub", sides, np.float32(1)))
    reach = 0.5 / (size - 1)
    widen = np.kron([[1 + reach, -reach], [-reach, 1 + reach]], [[0, 1], [1, 0]]).astype(np.float32)
    regions = add("Add", add("MatMul", samples, widen), np.float32(0.5))
    index = add("Cast", image_index, to=TensorProto.INT64)
    pooled = add("RoiAlign", planes, regions, index, output_height=size, output_width=size, sampling_ratio=1)
    add.finish(add("Transpose", pooled, perm=[0, 2, 3, 1]))


HANDLERS: dict[str, Any] = {"ScaleAndTranslate": (antialiased_resize, []), "CropAndResize": (roi_align, [])}
