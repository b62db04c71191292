"""The register step: gate the model, write its report, and make it an MLflow model version."""

import importlib.metadata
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

from striate.components import drift, evaluate, gate, version_files
from striate.components.artifact import Artifact, Facts, digest, read_json, write_json
from striate.components.dataset import Finding, Labels, read_examples
from striate.components.gate import Check
from striate.components.observer import Observer
from striate.components.report.diagnosis import diagnosis
from striate.components.report.page import Section
from striate.components.report.run_report import run_report
from striate.configs import yaml_text
from striate.configs.errors import InputError
from striate.configs.schema import dotted
from striate.pipeline import triton
from striate.pipeline.tracking import Tracker, public_settings

FORMAT = 1
MAX_CLASS_METRICS = 200

Done = dict[str, Artifact]


def register(done: Done, findings: list[Finding], tracker: Tracker, out: Path, observer: Observer) -> Facts:
    """A model that is already a version is not registered or judged again, whatever interrupted the last attempt."""
    config, registry, name = tracker.config, tracker.registry, tracker.config.name
    tracker.history = done["train"].facts["history"]
    tracker.deliver()
    identity = digest([tracker.identity, done["export"].key, done["evaluate"].facts["metrics"]])
    with registry.reachable():
        version = registry.identified(name, identity)
        verdict = (
            read_json(registry.folder(version) / version_files.EVALUATION)
            if version
            else _verdict(done, tracker, observer)
        )
        reasons = [check["text"] for check in verdict["checks"] if not check["passed"]]
        status = "rejected" if reasons else "promoted"
        _write_model(done, str(tracker.run_id), verdict, out / "model")
        _log_run(done, findings, verdict, tracker, out)
        if not version:
            registry.client.log_artifacts(tracker.run_id, out / "model", place := f"model-{identity[:8]}")
            if not registry.model(name):
                registry.client.create_registered_model(name)
            tags = {"striate.identity": identity, "striate.status": status, "striate.task": config.task}
            tags |= {f"test_{metric}": f"{value:.4f}" for metric, value in verdict["metrics"].items()}
            description = "\n\n".join(reasons or [check["text"] for check in verdict["checks"]])[:5000]
            source = f"{tracker.run.info.artifact_uri}/{place}"
            version = registry.client.create_model_version(name, source, tracker.run_id, tags, description=description)
        number, is_new = int(version.version), "striate.settled" not in version.tags
        if config.export.triton:
            triton.write_repository(out / "model" / version_files.MODEL, name, number, out / "triton")
        tracker.end(status)
        if is_new and not reasons:  # last, so that no failure above leaves a new champion behind
            registry.promote(name, number, "passed the gate")
        registry.client.set_model_version_tag(name, version.version, "striate.settled", "true")
    return {"run_id": tracker.run_id, "version": number, "identity": identity, "reasons": reasons, "is_new": is_new}


def _verdict(done: Done, tracker: Tracker, observer: Observer) -> dict[str, Any]:
    """The evaluation, the gate's checks, and the data's profile beside the champion's."""
    config, evaluation, moved = tracker.config, done["evaluate"].facts, None
    checks = gate.own_checks(config.gate, evaluation, done["export"].facts["megabytes"])
    profile = drift.profile(done["ingest"], done["preprocess"])
    if champion := tracker.registry.aliased(config.name):
        folder = tracker.registry.folder(champion)
        try:
            checks.append(_against(folder, done, tracker, observer))
            moved = asdict(
                drift.section(read_json(folder / version_files.EVALUATION)["data"], profile, champion.version)
            )
        except InputError as error:
            checks.append(Check(False, f"The champion, version {champion.version}, cannot be compared with. {error}"))
    described = {"format": FORMAT, "labels": done["ingest"].facts["labels"], "data": profile, "drift": moved}
    described["is_sample"] = _is_sample(done)
    described["diagnosis"] = diagnosis(history) if (history := done["train"].facts["history"]) else []
    return evaluation | described | {"checks": [asdict(check) for check in checks]}


def _against(champion: Path, done: Done, tracker: Tracker, observer: Observer) -> Check:
    """Scores the champion's own file on those of today's test images that neither model has learnt from."""
    scorer = evaluate.open_scorer(champion / version_files.MODEL, threads=1)
    if not scorer.adopt(metric := done["evaluate"].facts["main_metric"]):
        raise InputError(f"It is judged by {scorer.main_metric}, not {metric}.", "Choose another name.")
    has_these_classes = scorer.model.classes == done["ingest"].facts["labels"]["classes"]  # all that 0.1.0 recorded
    if _is_sample(done) and not read_json(champion / version_files.EVALUATION).get("is_sample", has_these_classes):
        raise InputError("It learnt from real data, and this model from the built-in sample.", "Add data.path.")
    seen, labels = (
        version_files.seen(champion) | version_files.seen(done["train"].folder),
        Labels(**done["ingest"].facts["labels"]),
    )
    fair = [
        example
        for example in evaluate.readable(done["ingest"], done["preprocess"], "test")
        if example.hashes["image"] not in seen
    ]
    rows = {row["id"]: row for row in read_json(done["evaluate"].folder / version_files.RESULTS)}
    champions = evaluate.judge_all(scorer, fair, labels, observer)
    return gate.against_champion(tracker.config.gate, scorer, [rows[example.id] for example in fair], champions, labels)


def _is_sample(done: Done) -> bool:
    return any(finding["kind"] == "sample" for finding in done["ingest"].facts["findings"])


def _write_model(done: Done, run_id: str, verdict: dict[str, Any], folder: Path) -> None:
    """An MLflow model folder. Its ONNX file is the one that was scored, with a few more lines of metadata."""

    def stamped(name: str) -> onnx.ModelProto:
        model = onnx.load(done["export"].folder / name)
        for key, value in {"run_id": run_id, **verdict["metadata"]}.items():
            model.metadata_props.add(key=key, value=value)
        return model

    model = stamped(version_files.MODEL)
    mlflow.onnx.save_model(
        model,
        folder,
        signature=ModelSignature(_schema(model.graph.input), _schema(model.graph.output)),
        pip_requirements=[f"{name}=={importlib.metadata.version(name)}" for name in ("onnx", "onnxruntime", "numpy")],
        onnx_execution_providers=["CPUExecutionProvider"],
        save_as_external_data=False,
    )
    if (done["export"].folder / version_files.FLOAT_MODEL).exists():
        onnx.save(stamped(version_files.FLOAT_MODEL), folder / version_files.FLOAT_MODEL)
    for weights in version_files.all_weights(done["train"].folder):
        shutil.copy(weights, folder)
    shutil.copy(done["evaluate"].folder / version_files.RESULTS, folder)
    write_json(folder / version_files.EVALUATION, verdict)
    seen = {example.hashes["image"] for example in read_examples(done["ingest"]) if example.split != "test"}
    (folder / version_files.SEEN).write_text("\n".join(sorted(seen | version_files.seen(done["train"].folder))))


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


def _log_run(done: Done, findings: list[Finding], verdict: dict[str, Any], tracker: Tracker, out: Path) -> None:
    settings, client, kind = public_settings(tracker.config), tracker.registry.client, verdict["class_metric"]
    checks, moved = (
        [Check(**check) for check in verdict["checks"]],
        [Section(**verdict["drift"])] if verdict["drift"] else [],
    )
    (out / "config.yaml").write_text(yaml_text.dump(settings), encoding="utf-8")
    (out / "report.html").write_bytes(run_report(tracker.config.name, dotted(settings), done, findings, checks, moved))
    client.log_artifact(tracker.run_id, out / "report.html")
    client.set_tag(tracker.run_id, "striate.main_metric", verdict["main_metric"])
    metrics = {f"test_{name}": value for name, value in verdict["metrics"].items()}
    metrics |= {"latency_ms": verdict["latency_ms"], "megabytes": done["export"].facts["megabytes"]}
    metrics["train_seconds"] = (training := done["train"].facts)["seconds"]
    metrics |= {name: training[name] for name in ("input_rate", "training_rate") if name in training}
    for name, figures in list(verdict["by_class"].items())[:MAX_CLASS_METRICS]:
        safe = re.sub(r"[^\w -]", "_", name)[:100]  # MLflow allows few marks in a metric's name
        metrics[f"class_{kind}/{safe}{'' if safe == name else f'-{digest(name)[:4]}'}"] = figures[kind]
    tracker.log([(name, value, 0) for name, value in metrics.items()])
