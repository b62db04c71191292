"""Settles `model.backbone=auto` and the other open settings, and keeps to that choice from night to night."""

import contextlib
from pathlib import Path

from striate.components.core.artifact import digest, read_json, write_json
from striate.components.core.hardware import Machine
from striate.components.core.step_result import StoredModel
from striate.components.ingest.result import IngestArtifact
from striate.components.plan.choice import Choice
from striate.components.plan.choose import Cached, Planner, disk_budget
from striate.components.plan.survey import Survey, survey
from striate.configs.schema import Config, dotted
from striate.pipeline.store.workspace import Workspace

# The settings that a choice depends on.
DECIDING = (
    *("task", "data.image_size", "augment.views", "export.flip", "export.crops"),
    *("model.backbone", "model.activation", "model.head", "model.frozen_stages"),
    *("model.tuned_blocks", "model.tile_size"),
    *("train.minutes", "train.epochs", "train.steps", "train.min_steps", "train.batch_size", "train.precision"),
    *("gate.max_latency_ms", "gate.max_megabytes"),
)


class Plan(StoredModel):
    choice: Choice
    limit: str | None  # the setting that ruled out the usual choice
    question: str  # a digest of the settings and the kind of machine that it was made for
    made_for: Survey
    fingerprint: str  # of the data of the last run, and
    last_used_for: Survey  # its survey

    def sentence(self) -> str:
        return f"The network is {self.choice.describe()}{f', to fit {self.limit}' if self.limit else ''}."


class Plans:
    """A model's last plan, in the workspace."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace = workspace
        self.record = f"plans/{name}.json"
        self.path = Path(workspace.root, self.record)
        self.last: Plan | None = None
        with contextlib.suppress(OSError, ValueError):
            self.last = Plan.model_validate(
                workspace.remote.read(self.record) if workspace.remote else read_json(self.path)
            )

    def for_run(self, config: Config, data: IngestArtifact) -> Plan:
        """The last plan, unless the settings or the data have changed enough to call for another."""
        machine = Machine.here()
        settings = dotted(config.model_dump(mode="json"))
        weights = config.model.weights if config.model.weights in ("imagenet", "none") else "given"
        # More or fewer cores, as on a shared cluster, are no reason to change the model.
        question = digest([[settings[key] for key in DECIDING], weights, disk_budget(config), machine.has_gpu])
        last = self.last
        fingerprint = data.result.fingerprint
        today = last.last_used_for if last and last.fingerprint == fingerprint else survey(data)
        if last and last.question == question and today.resembles(last.made_for):
            return last.model_copy(update={"fingerprint": fingerprint, "last_used_for": today})
        cached = Cached(last.choice, today.share_new_since(last.last_used_for)) if last else None
        choice, limit = Planner(config, today, machine, cached).choose()
        return Plan(
            choice=choice, limit=limit, question=question, made_for=today, fingerprint=fingerprint, last_used_for=today
        )

    def remember(self, plan: Plan) -> None:
        if plan == self.last:
            return
        if self.workspace.remote:
            self.workspace.remote.write(self.record, plan.as_json())
        else:
            self.path.parent.mkdir(exist_ok=True)
            write_json(self.path, plan.as_json())
