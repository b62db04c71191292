"""Writes the files of a registered version: an MLflow model folder, plus Striate's weights, results and lineage."""

import importlib.metadata
import shutil
from pathlib import Path
from typing import Any

import mlflow.onnx
import numpy as np
import onnx
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from striate.components.core import version_files
from striate.components.core.artifact import write_json
from striate.components.data.lineage import Lineage
from striate.components.evaluate.result import RunArtifacts
from striate.components.gate import labelled_images
from striate.components.gate.evaluation_file import EvaluationFile
from striate.components.ingest.image_identity import read_copy_groups


def write(run: RunArtifacts, run_id: str, evaluation: EvaluationFile, folder: Path) -> None:
    """The ONNX file is the one that was scored, with a few more lines of metadata."""

    def with_metadata(name: str) -> onnx.ModelProto:
        model = onnx.load(run.exported.folder / name)
        for key, value in {"run_id": run_id, **run.evaluated.result.metadata}.items():
            model.metadata_props.add(key=key, value=value)
        return model

    model = with_metadata(version_files.MODEL)
    mlflow.onnx.save_model(
        model,
        folder,
        signature=ModelSignature(_schema(model.graph.input), _schema(model.graph.output)),
        pip_requirements=[f"{name}=={importlib.metadata.version(name)}" for name in ("onnx", "onnxruntime", "numpy")],
        onnx_execution_providers=["CPUExecutionProvider"],
        save_as_external_data=False,
    )
    if (run.exported.folder / version_files.FLOAT_MODEL).exists():
        onnx.save(with_metadata(version_files.FLOAT_MODEL), folder / version_files.FLOAT_MODEL)
    for weights in version_files.all_weights(run.trained.folder):
        shutil.copy(weights, folder)
    shutil.copy(run.evaluated.folder / version_files.RESULTS, folder)
    write_json(folder / version_files.EVALUATION, evaluation.as_json())
    write_json(folder / version_files.IMAGES, labelled_images.of_data(run.data, run.records))
    Lineage.of_folder(run.trained.folder).with_copies(read_copy_groups(run.data)).write(folder)


def _schema(tensors: Any) -> Schema:
    return Schema(
        [
            TensorSpec(
                np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type)),
                [dimension.dim_value or -1 for dimension in tensor.type.tensor_type.shape.dim],
                tensor.name,
            )
            for tensor in tensors
        ]
    )
