"""The register step: gate the model, write its report, and make it an MLflow model version."""

import importlib.metadata
import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import mlflow.onnx
import numpy as np
import onnx
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from striate.components import evaluate, gate, model_file
from striate.components.artifact import Artifact, Facts, digest, read_json
from striate.components.dataset import Finding, Labels, read_examples
from striate.components.gate import Check
from striate.components.observer import Observer
from striate.components.report.run_report import run_report
from striate.configs import yaml_text
from striate.configs.errors import InputError
from striate.configs.schema import Config, dotted
from striate.pipeline.tracking import Tracker, public_settings

SEEN = "training_images.txt"  # hashes of the images that a version learnt from or was chosen on
MAX_CLASS_METRICS = 200


def register(
    done: dict[str, Artifact], findings: list[Finding], tracker: Tracker, out: Path, observer: Observer
) -> Facts:
    """A model that is already a version is not registered or judged again, whatever interrupted the last attempt."""
    config, registry, evaluation = tracker.config, tracker.registry, done["evaluate"].facts
    tracker.history = done["train"].facts["history"]
    tracker.deliver()
    identity = digest([tracker.identity, done["export"].key, evaluation["metrics"]])
    with registry.reachable():
        client, name = registry.client, config.name
        version = next(
            (found for found in registry.versions(name) if found.tags.get("striate.identity") == identity), None
        )
        if version:
            checks = [Check(**check) for check in read_json(registry.folder(version) / "gate.json")]
        else:
            checks = gate.own_checks(config.gate, evaluation, done["export"].facts["megabytes"])
            checks += _champion_checks(done, tracker, observer)
        reasons = [check.text for check in checks if not check.passed]
        status = "rejected" if reasons else "promoted"
        _write_model(done, str(tracker.run_id), checks, out / "model")
        _log_run(config, done, findings, checks, tracker, out)
        if not version:
            client.log_artifacts(tracker.run_id, out / "model", f"model-{identity[:8]}")
            if not registry.model(name):
                client.create_registered_model(name)
            tags = {"striate.identity": identity, "striate.status": status, "striate.task": config.task}
            tags |= {f"test_{metric}": f"{value:.4f}" for metric, value in evaluation["metrics"].items()}
            source = f"{tracker.run.info.artifact_uri}/model-{identity[:8]}"
            description = "\n\n".join(reasons or [check.text for check in checks])[:5000]
            version = client.create_model_version(name, source, tracker.run_id, tags, description=description)
        is_new = "striate.settled" not in version.tags
        if is_new and not reasons:
            registry.promote(name, int(version.version), "passed the gate")
        client.set_model_version_tag(name, version.version, "striate.settled", "true")
    tracker.end(status)
    return {
        "run_id": tracker.run_id,
        "version": int(version.version),
        "identity": identity,
        "reasons": reasons,
        "is_new": is_new,
    }


def _champion_checks(done: dict[str, Artifact], tracker: Tracker, observer: Observer) -> list[Check]:
    """Scores the champion's own file on today's test images."""
    config, registry = tracker.config, tracker.registry
    if not (champion := registry.aliased(config.name)):
        return []
    folder = registry.folder(champion)
    try:
        scorer = evaluate.open_scorer(folder / model_file.NAME, threads=1)
    except InputError as error:
        return [Check(False, f"The champion, version {champion.version}, cannot be compared with: {error}")]
    if scorer.main_metric != (metric := done["evaluate"].facts["main_metric"]):
        return [Check(False, f"The champion is judged by {scorer.main_metric}, not {metric}. Choose another name.")]
    seen, labels = set((folder / SEEN).read_text().split()), Labels(**done["ingest"].facts["labels"])
    fair = [
        example
        for example in evaluate.test_examples(done["ingest"], done["preprocess"])
        if example.hashes["image"] not in seen
    ]
    rows = {row["id"]: row for row in read_json(done["evaluate"].folder / "rows.json")}
    champions = evaluate.judge_all(scorer, fair, labels, observer)
    return [gate.against_champion(config.gate, scorer, [rows[example.id] for example in fair], champions, labels)]


def _write_model(done: dict[str, Artifact], run_id: str, checks: list[Check], folder: Path) -> None:
    """An MLflow model folder. Its ONNX file is the one that was scored, plus the run's id."""
    model = onnx.load(done["export"].folder / model_file.NAME)
    for key, value in {"run_id": run_id, **done["evaluate"].facts["metadata"]}.items():
        model.metadata_props.add(key=key, value=value)
    mlflow.onnx.save_model(
        model,
        folder,
        signature=ModelSignature(_schema(model.graph.input), _schema(model.graph.output)),
        pip_requirements=[f"{name}=={importlib.metadata.version(name)}" for name in ("onnx", "onnxruntime", "numpy")],
        onnx_execution_providers=["CPUExecutionProvider"],
        save_as_external_data=False,
    )
    shutil.copy(done["train"].folder / "weights.safetensors", folder)
    shutil.copy(done["evaluate"].folder / "rows.json", folder / "test_results.json")
    (folder / "gate.json").write_text(json.dumps([asdict(check) for check in checks]))
    seen = {example.hashes["image"] for example in read_examples(done["ingest"]) if example.split != "test"}
    (folder / SEEN).write_text("\n".join(sorted(seen)))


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


def _log_run(
    config: Config, done: dict[str, Artifact], findings: list[Finding], checks: list[Check], tracker: Tracker, out: Path
) -> None:
    settings, evaluation = public_settings(config), done["evaluate"].facts
    (out / "config.yaml").write_text(yaml_text.dump(settings), encoding="utf-8")
    (out / "report.html").write_bytes(run_report(config.name, dotted(settings), done, findings, checks))
    tracker.registry.client.log_artifact(tracker.run_id, out / "report.html")
    metrics = {f"test_{name}": value for name, value in evaluation["metrics"].items()}
    metrics |= {"latency_ms": evaluation["latency_ms"], "megabytes": done["export"].facts["megabytes"]}
    metrics["train_seconds"], kind = done["train"].facts["seconds"], evaluation["class_metric"]
    for name, figures in list(evaluation["by_class"].items())[:MAX_CLASS_METRICS]:
        safe = re.sub(r"[^\w -]", "_", name)[:100]  # MLflow allows few marks in a metric's name
        metrics[f"class_{kind}/{safe}{'' if safe == name else f'-{digest(name)[:4]}'}"] = figures[kind]
    tracker.log([(name, value, 0) for name, value in metrics.items()])
