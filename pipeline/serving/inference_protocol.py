"""The Open Inference Protocol (KServe v2) over HTTP, with Triton's binary tensors."""

import json
import math
from typing import Any

import numpy as np
from fastapi import HTTPException, Response

from striate.pipeline.serving.slot import Served

HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"uint8": "UINT8", "float32": "FP32", "float": "FP32", "int32": "INT32"}
MAX_BATCH = 64


def metadata(served: Served) -> dict[str, Any]:
    def described(tensors: list[Any]) -> list[dict[str, Any]]:
        return [
            {
                "name": tensor.name,
                "datatype": DATATYPES[tensor.type.removeprefix("tensor(").removesuffix(")")],
                "shape": [size if isinstance(size, int) else -1 for size in tensor.shape],
            }
            for tensor in tensors
        ]

    session = served.predictor.model.session
    inputs = described(session.get_inputs())
    outputs = described(session.get_outputs())
    return {
        "name": served.name,
        "versions": [served.version],
        "platform": "onnxruntime_onnx",
        "inputs": inputs,
        "outputs": outputs,
    }


def infer(served: Served, body: bytes, header_length: str | None, max_pixels: int) -> Response:
    model = served.predictor.model
    try:
        split = len(body) if header_length is None else int(header_length)
        request = json.loads(body[:split])
        most = min(max_pixels, served.predictor.max_whole_pixels)
        views = _images(request["inputs"], model.input_names, memoryview(body)[split:], most)
        is_binary = request.get("parameters", {}).get("binary_data_output", False)
        asked = request.get("outputs") or [{"name": name} for name in model.output_names]
        wanted = {output["name"]: output.get("parameters", {}).get("binary_data", is_binary) for output in asked}
        if unknown := wanted.keys() - set(model.output_names):
            raise ValueError(f"there is no output {min(unknown)}; there are {', '.join(model.output_names)}")
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        prefix = "it lacks " if isinstance(error, KeyError) else ""
        raise HTTPException(400, f"The request is not valid: {prefix}{error}") from None
    results = model.run(*views)
    outputs = []
    blobs = []
    for name, as_bytes in wanted.items():
        values = results[name]
        content = {"parameters": {"binary_data_size": values.nbytes}} if as_bytes else {"data": values.ravel().tolist()}
        outputs.append({"name": name, "datatype": DATATYPES[values.dtype.name], "shape": values.shape, **content})
        blobs += [values.tobytes()] if as_bytes else []
    answer = {"model_name": served.name, "model_version": served.version, "outputs": outputs}
    header = json.dumps(answer | ({"id": request["id"]} if "id" in request else {})).encode()
    if not blobs:
        return Response(header, media_type="application/json")
    return Response(
        b"".join([header, *blobs]), headers={HEADER_LENGTH: str(len(header))}, media_type="application/octet-stream"
    )


def _images(inputs: list[dict[str, Any]], names: list[str], binary: memoryview, max_pixels: int) -> list[np.ndarray]:
    if sorted((tensor["name"], tensor["datatype"]) for tensor in inputs) != sorted((name, "UINT8") for name in names):
        raise ValueError(f"send exactly {' and '.join(f'`{name}`' for name in names)}, of datatype UINT8")
    shape = [int(size) for size in inputs[0]["shape"]]
    by_name = {}
    if len(shape) != 4 or shape[3] != 3 or min(shape) < 1 or any(t["shape"] != inputs[0]["shape"] for t in inputs):
        raise ValueError("the shape must be [N, H, W, 3], and the same for every input")
    if shape[0] > MAX_BATCH or math.prod(shape[:3]) > max_pixels:
        raise ValueError(f"send at most {MAX_BATCH} images and {max_pixels:,} pixels as tensors")
    for tensor in inputs:
        if "binary_data_size" in tensor.get("parameters", {}):
            values = np.frombuffer(binary[: math.prod(shape)], np.uint8)
            binary = binary[math.prod(shape) :]
        else:
            values = np.array(tensor["data"], np.uint8)
        by_name[tensor["name"]] = values.reshape(shape)
    if binary:
        raise ValueError("it has more bytes than its shapes need")
    return [by_name[name] for name in names]
