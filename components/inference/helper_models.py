"""Small ONNX models that an exported file carries in its metadata, since its own inputs and outputs are fixed."""

import base64

import onnxruntime


def as_text(serialised: bytes) -> str:
    return base64.b64encode(serialised).decode()


def open_helper(text: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # idle threads would spin while the main model runs
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(base64.b64decode(text), options, providers=["CPUExecutionProvider"])
