"""The register step: runs the gate, creates an MLflow model version, and acts on the verdict."""

import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from striate.components.core import version_files
from striate.components.core.artifact import digest
from striate.components.core.observer import Observer
from striate.components.data.dataset import Finding
from striate.components.evaluate.result import RunArtifacts
from striate.components.gate.evaluation_file import EvaluationFile, StoredCheck
from striate.components.gate.judge import Incumbents, Judge
from striate.components.gate.verdict import Status, Verdict
from striate.components.gate.versions import Version
from striate.components.report import drift
from striate.components.report.diagnosis import diagnosis
from striate.components.report.page import Section
from striate.components.report.run_report import run_report
from striate.configs import yaml_text
from striate.configs.errors import StriateError
from striate.configs.schema import dotted
from striate.pipeline.tracking import champions, model_folder, promotions, triton
from striate.pipeline.tracking.promotions import ChampionChanged, Standing
from striate.pipeline.tracking.registry import CANDIDATE, IDENTITY_TAG, WEIGHTS_TAG
from striate.pipeline.tracking.result import RegisterResult
from striate.pipeline.tracking.tracker import Tracker, public_settings

MAX_CLASS_METRICS = 200
MAX_DESCRIPTION = 5000
ATTEMPTS = 3  # the gate is run again if another workspace promotes meanwhile


def register(
    run: RunArtifacts, network: str, findings: list[Finding], tracker: Tracker, out: Path, observer: Observer
) -> RegisterResult:
    """Safe to repeat after an interruption. The model is registered once, but judged against the current champion.

    `network` is a sentence for the report.
    """
    tracker.record(run.trained.result.history)
    tracker.deliver()
    registration = Registration(run, network, findings, tracker, out, observer)
    with tracker.registry.reachable():
        for _ in range(ATTEMPTS - 1):
            try:
                return registration.attempt()
            except ChampionChanged:
                observer.note("The champion has just changed, so the model is judged again.")
        return registration.attempt()


class Registration:
    def __init__(
        self, run: RunArtifacts, network: str, findings: list[Finding], tracker: Tracker, out: Path, observer: Observer
    ) -> None:
        self.run = run
        self.network = network
        self.findings = findings
        self.tracker = tracker
        self.out = out
        self.observer = observer
        self.config = tracker.config
        self.registry = tracker.registry
        self.name = tracker.config.name
        self.identity = digest([tracker.identity, run.exported.key, run.evaluated.result.metrics])

    def attempt(self) -> RegisterResult:
        before = promotions.standing(self.registry, self.name)
        versions = {int(version.version): version for version in self.registry.versions(self.name)}
        version = next((other for other in versions.values() if other.tags.get(IDENTITY_TAG) == self.identity), None)
        status: Status
        if version and int(version.version) == before.champion:
            # Whether the gate or a person made it the champion, there is nothing left to judge.
            evaluation = self._files_of(version).evaluation
            verdict = Verdict([], before.history[-1].previous, before.history[-1].reason, is_champion=True)
            was_cut_short = before.history[-1].by == "gate" and version.tags[promotions.STATUS_TAG] != "promoted"
            status = "promoted" if was_cut_short else "unchanged"
        else:
            verdict, evaluation = self._judge(before, versions)
            status = self._status(verdict)
            if status == "unchanged" and before.champion:
                version = versions[before.champion]
            version = version or self._new_version(evaluation)
        number = int(version.version)
        self._write_outputs(version, verdict, status, evaluation)

        # Aliases move last, after everything that could still fail the model.
        moves = len(before.history)
        if status == "promoted" and number != before.champion:
            promotions.move(self.registry, version, before, "gate", verdict.merit, verdict.earlier_champions)
            moves += 1
        elif status == "candidate":
            self.registry.client.set_registered_model_alias(self.name, CANDIDATE, version.version)
        elif status == "rejected" and number == before.candidate:
            self.registry.client.delete_registered_model_alias(self.name, CANDIDATE)
        self._record(version, verdict, status)
        return RegisterResult(
            run_id=self.tracker.run_id,
            version=number,
            identity=version.tags.get(IDENTITY_TAG),
            status=status,
            verdict=verdict,
            champion=number if status == "promoted" else before.champion,
            moves=moves,
        )

    def _status(self, verdict: Verdict) -> Status:
        if verdict.failures:
            return "rejected"
        if verdict.is_champion:
            return "unchanged"
        return "promoted" if self.config.gate.promote else "candidate"

    def _files_of(self, version: Any) -> Version:
        return Version(int(version.version), self.registry.folder(version))

    def _judge(self, now: Standing, versions: dict[int, Any]) -> tuple[Verdict, EvaluationFile]:
        """The verdict, and the evaluation as a version stores it."""
        run = self.run
        evaluation = self.run.evaluated.result
        earlier = champions.earlier_champions(now, versions, evaluation.main_metric, evaluation.direction)
        champion = self._files_of(versions[now.champion]) if now.champion else None
        incumbents = Incumbents(
            champion,
            [self._files_of(versions[number]) for number in earlier],
            champions.rolled_back_weights(self.registry, now, versions),
        )
        profile = drift.profile(run.data.result, run.records.result)
        try:
            verdict = Judge(self.config.gate, run, self.observer).verdict(incumbents)
            drift_section = drift.section(champion.evaluation.data, profile, champion.number) if champion else None
        except Exception as error:  # a failure of the gate is not a rejection of the model
            for incumbent in filter(None, [champion, *incumbents.earlier]):
                shutil.rmtree(incumbent.folder, ignore_errors=True)  # in case the copy is at fault
            cause = str(error).partition("\n")[0]
            raise StriateError(
                f"The gate could not compare with version {now.champion}, so there is no verdict: {cause}",
                "Run the same command again; it downloads the champion afresh.",
            ) from error
        history = run.trained.result.history
        return verdict, EvaluationFile(
            **evaluation.as_json(),
            labels=run.data.result.labels,
            data=profile,
            drift=drift_section,
            is_sample=run.data.result.is_sample,
            diagnosis=diagnosis(history) if history else [],
            checks=[StoredCheck(**asdict(check)) for check in verdict.checks],
            judged_against=verdict.champion,
        )

    def _new_version(self, evaluation: EvaluationFile) -> Any:
        client = self.registry.client
        run_id = str(self.tracker.run_id)
        place = f"model-{self.identity[:8]}"
        model_folder.write(self.run, run_id, evaluation, self.out / "model")
        client.log_artifacts(run_id, self.out / "model", place)
        self.registry.create_model(self.name)
        tags = {IDENTITY_TAG: self.identity, promotions.STATUS_TAG: "pending", "striate.task": self.config.task}
        tags[WEIGHTS_TAG] = self.run.trained.result.weights
        tags |= {f"test_{metric}": f"{value:.4f}" for metric, value in self.run.evaluated.result.metrics.items()}
        return client.create_model_version(self.name, f"{self.tracker.run.info.artifact_uri}/{place}", run_id, tags)

    def _write_outputs(self, version: Any, verdict: Verdict, status: Status, evaluation: EvaluationFile) -> None:
        """The model is downloaded back from the store, which verifies the upload."""
        number = int(version.version)
        out = self.out
        settings = public_settings(self.config)
        for folder in ("model", "triton"):
            shutil.rmtree(out / folder, ignore_errors=True)
        shutil.copytree(self.registry.folder(version), out / "model", ignore=shutil.ignore_patterns(".*"))
        if self.config.export.triton:
            triton.write_repository(out / "model" / version_files.MODEL, self.name, number, out / "triton")
        (out / "config.yaml").write_text(yaml_text.dump(settings), encoding="utf-8")
        command = promotions.promote_command(self.name, number, self.registry.workspace)
        gate = Section(
            "Gate",
            f"To make it the champion, run: {command}" if status in ("rejected", "candidate") else "",
            [f"FAILED ({check.kind}): {check.text}" for check in verdict.failures]
            + [f"Passed: {check.text}" for check in verdict.checks if check.passed],
        )
        decision = verdict.sentence(self.name, number, status)
        drift_sections = [evaluation.drift] if evaluation.drift else []
        report = run_report(
            self.name, decision, self.network, gate, dotted(settings), self.run, self.findings, drift_sections
        )
        (out / "report.html").write_bytes(report)
        self._log_metrics()

    def _log_metrics(self) -> None:
        evaluation = self.run.evaluated.result
        training = self.run.trained.result
        self.registry.client.set_tag(self.tracker.run_id, "striate.main_metric", evaluation.main_metric)
        metrics = {f"test_{name}": value for name, value in evaluation.metrics.items()}
        metrics |= {"latency_ms": evaluation.latency_ms, "megabytes": self.run.exported.result.megabytes}
        metrics["train_seconds"] = training.seconds
        rates = {"input_rate": training.input_rate, "training_rate": training.training_rate}
        metrics |= {name: rate for name, rate in rates.items() if rate is not None}
        kind = evaluation.class_metric
        for name, figures in list(evaluation.by_class.items())[:MAX_CLASS_METRICS]:
            safe = re.sub(r"[^\w -]", "_", name)[:100]  # MLflow allows little punctuation in a metric's name
            metrics[f"class_{kind}/{safe}{'' if safe == name else f'-{digest(name)[:4]}'}"] = figures[kind]
        self.tracker.log([(name, value, 0) for name, value in metrics.items()])

    def _record(self, version: Any, verdict: Verdict, status: Status) -> None:
        """Tells MLflow what was decided. A champion keeps the record of its promotion."""
        client = self.registry.client
        if status == "unchanged" and version.run_id == self.tracker.run_id:
            self.tracker.end("promoted")
            return
        client.log_artifact(self.tracker.run_id, self.out / "report.html")
        self.tracker.end(status)
        if status != "unchanged":
            lines = [verdict.sentence(self.name, int(version.version), status)]
            lines += [check.text for check in verdict.failures[1:]]
            client.update_model_version(self.name, version.version, "\n\n".join(lines)[:MAX_DESCRIPTION])
            tags = {
                promotions.JUDGED_AGAINST_TAG: str(verdict.champion or "none"),
                promotions.EARLIER_CHAMPIONS_TAG: json.dumps(verdict.earlier_champions),
                promotions.STATUS_TAG: status,  # last: it marks the step as finished
            }
            for key, value in tags.items():
                client.set_model_version_tag(self.name, version.version, key, value)
