"""The pipeline's steps, and what they share. A step is a function of its settings and inputs."""

import os

# The libraries read these as they are imported, and every import of them passes through here first.
# A value that the caller has set is kept.
for _name, _value in {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # it would print the URI's password
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "TF2ONNX_CATCH_ERRORS": "false",  # or it copies every weight before each of its passes
    "TF_ENABLE_ONEDNN_OPTS": "1",  # off by default on AVX2 processors, where it is faster too
}.items():
    os.environ.setdefault(_name, _value)
