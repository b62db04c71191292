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
from striate.models.layers.transformer import EPSILON

BLOCK_LAYER = re.compile(r"blocks\.\d+\.(attn\.(qkv|proj)|mlp\.fc[12])(_\d+)?/MatMul")
SMOOTHING = 0.5  # how much of a channel's range moves into the kernel, from 0 to 1
KERNEL_LEVELS = 63  # without VNNI, 8-bit kernels overflow; the file must be right on any processor
Feeds = dict[str, np.ndarray]


def has_blocks(model: onnx.ModelProto) -> bool:
    return any(BLOCK_LAYER.search(node.name) for node in model.graph.node)


def write_int8(model: onnx.ModelProto, target: Path, calibration: Iterable[Feeds]) -> None:
    """Changes `model`. Its convolutions and attention stay float."""
    graph = model.graph
    layers = [node for node in graph.node if BLOCK_LAYER.search(node.name) and node.op_type == "MatMul"]
    ranges = _channel_ranges(model, [layer.input[0] for layer in layers], calibration)
    rewriter = Rewriter(graph)
    for layer in layers:
        rewriter.quantise(layer, *ranges[layer.input[0]])
    nodes = [new for node in graph.node for new in rewriter.replacements.get(node.output[0], [node])]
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


class Rewriter:
    """Turns x @ kernel + bias into a Gemm of dequantised inputs, which runtimes run as one integer product.

    Scales before and after it are folded into their neighbours where they can be, to spare passes over the tokens.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.producers = {name: node for node in graph.node for name in node.output}
        self.consumers = {name: node for node in graph.node for name in node.input}
        self.replacements: dict[str, list[NodeProto]] = {}  # by the output of the node that they replace

    def _constant_operand(self, node: NodeProto) -> np.ndarray | None:
        return next(
            (numpy_helper.to_array(self.constants[name]) for name in node.input if name in self.constants), None
        )

    def quantise(self, product: NodeProto, low: np.ndarray, high: np.ndarray) -> None:
        """`low` and `high` are the range of each of the input's channels."""
        nodes: list[NodeProto] = []

        def add(operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
            name = f"{product.name}/{operator}{len(nodes)}"
            names = [value if isinstance(value, str) else f"{name}/{index}" for index, value in enumerate(inputs)]
            constants = [(value, key) for value, key in zip(inputs, names, strict=True) if not isinstance(value, str)]
            self.graph.initializer.extend(numpy_helper.from_array(*constant) for constant in constants)
            nodes.append(helper.make_node(operator, names, [name], name, **attributes))
            return name

        last = self.consumers[product.output[0]]
        kernel, bias = self._constant_operand(product), self._constant_operand(last)
        assert kernel is not None and bias is not None
        factors = (np.maximum(high, -low) + 1e-6) ** SMOOTHING / (np.abs(kernel).max(1) + 1e-6) ** (1 - SMOOTHING)
        step = np.array((max((high / factors).max(), 1e-6) - min((low / factors).min(), 0)) / 255, np.float32)
        zero = np.array(np.rint(-min((low / factors).min(), 0) / step), np.uint8)
        kernel = kernel * factors[:, None]
        following = self.consumers[last.output[0]]
        if following.op_type == "Mul" and (scale := self._constant_operand(following)) is not None and scale.ndim:
            kernel, bias, last = kernel * scale, bias * scale, following  # LayerScale
        # A column of tiny weights gets a coarser step, so that its bias still fits 32 bits.
        kernel_steps = np.maximum(np.abs(kernel).max(0) / KERNEL_LEVELS, np.abs(bias) / step / 2**30).clip(1e-12)

        source = self.producers[product.input[0]]
        if source.op_type == "LayerNormalization":
            gamma, beta = (numpy_helper.to_array(self.constants[name]) / factors for name in source.input[1:])
            x = add(source.op_type, source.input[0], gamma, beta, epsilon=EPSILON)
        else:
            x = add("Mul", product.input[0], 1 / factors)
        add(
            "Gemm",
            add("DequantizeLinear", add("QuantizeLinear", x, step, zero), step, zero),
            add(
                "DequantizeLinear",
                np.rint(kernel / kernel_steps).astype(np.int8),
                kernel_steps,
                np.zeros(len(bias), np.int8),
                axis=1,
            ),
            add(
                "DequantizeLinear", np.rint(bias / (step * kernel_steps)).astype(np.int32), step * kernel_steps, axis=0
            ),
        )
        nodes[-1].output[0] = last.output[0]
        self.replacements[last.output[0]] = nodes
