"""Conversions for TensorFlow operators that tf2onnx lacks or turns into something slow."""

from typing import Any

import numpy as np
from onnx import TensorProto
from tf2onnx import utils


class Builder:
    """Adds ONNX nodes to tf2onnx's graph, and puts the last in place of a TensorFlow node."""

    def __init__(self, graph: Any, node: Any) -> None:
        self.graph, self.node = graph, node

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [
            value
            if isinstance(value, str)
            else self.graph.make_const(utils.make_name("constant"), np.asarray(value)).output[0]
            for value in inputs
        ]
        return self.graph.make_node(operator, names, attr=attributes).output[0]

    def finish(self, result: str) -> None:
        graph, node = self.graph, self.node
        shapes, types = node.output_shapes, node.output_dtypes
        graph.remove_node(node.name)
        graph.make_node("Identity", [result], name=node.name, outputs=node.output, shapes=shapes, dtypes=types)


def antialiased_resize(graph: Any, node: Any, *_: Any) -> None:
    """ScaleAndTranslate, as `augment.resize` uses it: to a size, with no translation."""
    add, (pixels, size) = Builder(graph, node), node.input[:2]
    planes = add("Cast", add("Transpose", pixels, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    sizes = add("Concat", add("Shape", planes, end=2), add("Cast", size, to=TensorProto.INT64), axis=0)
    resized = add("Resize", planes, "", "", sizes, mode="linear", antialias=1, exclude_outside=1)
    add.finish(add("Transpose", resized, perm=[0, 2, 3, 1]))


HANDLERS = {"ScaleAndTranslate": (antialiased_resize, [])}
