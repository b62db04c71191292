"""A model repository for NVIDIA's Triton server."""

import json
import shutil
from pathlib import Path

import onnx

TYPES = {
    onnx.TensorProto.UINT8: "TYPE_UINT8",
    onnx.TensorProto.FLOAT: "TYPE_FP32",
    onnx.TensorProto.INT32: "TYPE_INT32",
}


def write_repository(model: Path, name: str, version: int, folder: Path) -> None:
    graph = onnx.load(model).graph
    # Images differ in size, so Triton cannot batch them itself; the batch axis is an ordinary one.
    lines = [f"name: {json.dumps(name, ensure_ascii=False)}", 'backend: "onnxruntime"', "max_batch_size: 0"]
    for kind, tensors in (("input", graph.input), ("output", graph.output)):
        for tensor in tensors:
            described = tensor.type.tensor_type
            sizes = [dimension.dim_value or -1 for dimension in described.shape.dim]
            lines.append(f'{kind} {{ name: "{tensor.name}" data_type: {TYPES[described.elem_type]} dims: {sizes} }}')
    (folder / name / str(version)).mkdir(parents=True)
    (folder / name / "config.pbtxt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    shutil.copy(model, folder / name / str(version) / "model.onnx")
