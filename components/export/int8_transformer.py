"""Static int8 for the dense layers of a transformer's blocks.

A few channels of their inputs are far larger than the rest, so one scale for a whole tensor would leave the others a
handful of levels. As in SmoothQuant (Xiao and others, 2023), each channel is first scaled towards the others, and
the kernel makes up for it. The scales are fixed, so an image's result does not depend on the rest of its batch.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper

from striate.components.export.fusions import remove_unused

BLOCK_LAYER = re.compile(r"blocks\.\d+\.(attn\.(qkv|proj)|mlp\.fc[12])(_\d+)?/MatMul")
SMOOTHING = 0.5  # how much of a channel's range moves into the kernel, from 0 to 1
KERNEL_LEVELS = 63  # without VNNI, 8-bit kernels overflow; the file must be right on any processor
Feeds = dict[str, np.ndarray]


def has_blocks(model: onnx.ModelProto) -> bool:
    return any(BLOCK_LAYER.search(node.name) for node in model.graph.node)


def write_int8(model: onnx.ModelProto, target: Path, calibration: Iterable[Feeds]) -> None:
    """Changes `model`. Its convolutions and attention stay float."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    layers = {node.name: node for node in graph.node if BLOCK_LAYER.search(node.name) and node.op_type == "MatMul"}
    ranges = _channel_ranges(model, [layer.input[0] for layer in layers.values()], calibration)
    nodes = []
    for node in graph.node:
        if node.name in layers:
            kernel = numpy_helper.to_array(constants[node.input[1]])
            nodes += _int8_product(graph, node, kernel, *ranges[node.input[0]])
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    remove_unused(graph)
    onnx.save(model, target)


def _channel_ranges(model: onnx.ModelProto, tensors: list[str], calibration: Iterable[Feeds]) -> dict[str, np.ndarray]:
    """The lowest and highest value [2, C] in each channel of each tensor."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.ClearField("output")
    probe.graph.initializer.append(numpy_helper.from_array(np.zeros(1, np.int64), "rows"))
    tensors = list(dict.fromkeys(tensors))
    for tensor in tensors:
        for operator in ("ReduceMin", "ReduceMax"):
            probe.graph.node.append(helper.make_node(operator, [tensor, "rows"], [f"{tensor}/{operator}"], keepdims=0))
            probe.graph.output.append(helper.make_tensor_value_info(f"{tensor}/{operator}", TensorProto.FLOAT, None))
    remove_unused(probe.graph)
    session = onnxruntime.InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    seen = zip(*(session.run(None, feeds) for feeds in calibration), strict=True)
    return {tensor: np.array([np.min(next(seen), 0), np.max(next(seen), 0)]) for tensor in tensors}


def _int8_product(
    graph: onnx.GraphProto, node: NodeProto, kernel: np.ndarray, low: np.ndarray, high: np.ndarray
) -> list[NodeProto]:
    """The nodes that replace x @ kernel. Their constants are added to the graph."""
    nodes: list[NodeProto] = []

    def add(operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        name = f"{node.name}/{operator}{len(nodes)}"
        names = [value if isinstance(value, str) else f"{name}/{index}" for index, value in enumerate(inputs)]
        constants = [(value, key) for value, key in zip(inputs, names, strict=True) if not isinstance(value, str)]
        graph.initializer.extend(numpy_helper.from_array(*constant) for constant in constants)
        nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    reach = np.maximum(high, -low) + 1e-6
    factors = reach**SMOOTHING / (np.abs(kernel).max(1) + 1e-6) ** (1 - SMOOTHING)
    lowest, highest = min((low / factors).min(), 0), max((high / factors).max(), 1e-6)
    step = (highest - lowest) / 255
    zero = np.array(np.rint(-lowest / step), np.uint8)
    smoothed = kernel * factors[:, None]
    kernel_steps = np.abs(smoothed).max(0).clip(1e-12) / KERNEL_LEVELS
    levels = add("QuantizeLinear", add("Mul", node.input[0], 1 / factors), np.array(step, np.float32), zero)
    product = add("MatMulInteger", levels, np.rint(smoothed / kernel_steps).astype(np.int8), zero)
    add("Mul", add("Cast", product, to=TensorProto.FLOAT), (step * kernel_steps).astype(np.float32))
    nodes[-1].output[0] = node.output[0]
    return nodes
