"""Rewrites groups of elementwise nodes in an ONNX graph as the single operators that runtimes have fast code for."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from striate.models.layers.transformer import EPSILON

# A pattern is an operator with the patterns of its inputs, a scalar constant, or a name that stands for any one tensor.
Pattern = tuple[Any, ...] | float | str
Names = dict[str, str]  # the tensor behind each of a pattern's names

HARD_SIGMOID = ("Mul", ("Clip", ("Sub", "x", -3.0), 0.0, 6.0), 1 / 6)
CENTRED = ("Sub", "x", ("ReduceMean", "x", -1.0))
INVERSE_STDDEV = ("Reciprocal", ("Sqrt", ("Add", ("ReduceMean", ("Mul", CENTRED, CENTRED), -1.0), EPSILON)))
LAYER_NORMS = (  # TensorFlow's optimiser may reorder the products
    ("Add", ("Mul", ("Mul", CENTRED, INVERSE_STDDEV), "gamma"), "bias"),
    ("Add", ("Mul", CENTRED, ("Mul", INVERSE_STDDEV, "gamma")), "bias"),
)
GELU_ARGUMENT = ("Mul", "x", 0.5**0.5)


class Matcher:
    def __init__(self, graph: GraphProto) -> None:
        self.producers = {name: node for node in graph.node for name in node.output}
        self.scalars = {
            tensor.name: float(numpy_helper.to_array(tensor).item())
            for tensor in graph.initializer
            if np.prod(tensor.dims) == 1
        }

    def find(self, node: NodeProto, *patterns: Pattern) -> Names | None:
        """The first way in which a pattern describes how the node's output is computed."""
        return next((names for pattern in patterns for names in self._matches(node.output[0], pattern, {})), None)

    def _matches(self, tensor: str, pattern: Pattern, names: Names) -> Iterator[Names]:
        if isinstance(pattern, str):
            if names.get(pattern, tensor) == tensor:
                yield names | {pattern: tensor}
        elif isinstance(pattern, float):
            if np.isclose(self.scalars.get(tensor, np.nan), pattern, rtol=1e-5, atol=0):
                yield names
        elif (node := self.producers.get(tensor)) and (node.op_type, len(node.input)) == (pattern[0], len(pattern) - 1):
            orders = itertools.permutations(node.input) if node.op_type in ("Add", "Mul") else [tuple(node.input)]
            for inputs in orders:
                found = [names]
                for name, part in zip(inputs, pattern[1:], strict=True):
                    found = [more for known in found for more in self._matches(name, part, known)]
                yield from found


def fuse(graph: GraphProto) -> None:
    matcher = Matcher(graph)
    graph.initializer.append(numpy_helper.from_array(np.array(2**0.5, np.float32), "root_of_two"))
    for node in graph.node:
        if names := matcher.find(node, HARD_SIGMOID):
            _replace(node, "HardSigmoid", [names["x"]], alpha=1 / 6, beta=0.5)
        elif names := matcher.find(node, *LAYER_NORMS):
            _replace(node, "LayerNormalization", [names["x"], names["gamma"], names["bias"]], epsilon=EPSILON)
        elif names := matcher.find(node, GELU_ARGUMENT):  # onnxruntime recognises GELU only by its division
            _replace(node, "Div", [names["x"], "root_of_two"])
    remove_unused(graph)


def _replace(node: NodeProto, operator: str, inputs: list[str], **attributes: Any) -> None:
    node.CopyFrom(helper.make_node(operator, inputs, node.output, node.name, **attributes))


def remove_unused(graph: GraphProto) -> None:
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):  # nodes are in topological order
        if needed.intersection(graph.node[index].output):
            needed.update(_inputs_of(graph.node[index]))
        else:
            del graph.node[index]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def _inputs_of(node: NodeProto) -> Iterator[str]:
    """With those that the body of a loop or branch takes from outside."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs_of(inner)
