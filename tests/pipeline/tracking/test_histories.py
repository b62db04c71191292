"""Random histories of two workspaces that share a store, with the gate's promises checked after every move.

The oracle never asks the gate. It reads MLflow itself, and runs each champion's ONNX file on pictures whose truth and
difficulty it knows.
"""

import itertools
import json
import shutil
import tempfile
from pathlib import Path

import nights
import numpy as np
import onnxruntime
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from PIL import Image

PETS = {"cat": 0, "dog": 1, "eel": 2}
TOLERANCE, SAMPLING = 0.05, 0.1  # the gate's tolerance; and how far a test set may mislead about the true accuracy
WORKSPACES = st.sampled_from(["a", "b"])
SKILLS = st.sampled_from([0.45, 0.6, 0.7, 0.72, 0.85, 0.95])


def true_recalls(onnx_file, things):
    """Each thing's recall over every difficulty, under the name that it should have."""
    model = onnxruntime.InferenceSession(onnx_file)
    classes = np.array(json.loads(model.get_modelmeta().custom_metadata_map["classes"]))
    recalls = {}
    for name, thing in things.items():
        pictures = np.uint8([[[[thing, *divmod(level, 256)]]] for level in range(nights.LEVELS)])
        recalls[name] = np.mean(classes[model.run(None, {"image": pictures})[0].argmax(1)] == name)
    return {name: recall for name, recall in recalls.items() if name in classes}


class History(RuleBasedStateMachine):
    def __init__(self, root, monkeypatch):
        super().__init__()
        self.monkeypatch = monkeypatch
        monkeypatch.chdir(tempfile.mkdtemp(dir=root))
        self.database = Path(shutil.copy(root / "store.db", "store.db")).absolute()
        self.uri = f"sqlite:///{self.database}"
        self.things, self.seeds, self.undo = dict(PETS), itertools.count(1), None
        self.champions = []  # every version that has held the alias, in turn
        self.best, self.kept_out, self.splits = 0.0, set(), {}
        nights.write("data", PETS, 40)

    def champion(self):
        return nights.champion(self.database)

    def file_of(self, version, name="model.onnx"):
        source = nights.client(self.database).get_model_version("pets", str(version)).source
        return Path(source.removeprefix("file://"), name)

    def run(self, workspace, skill, is_warm=False):
        more = [f"workspace={workspace}", f"tracking.uri={self.uri}", f"gate.tolerance={TOLERANCE}"]
        more += [f"model.weights=pets/{self.champion()}"] * is_warm
        return nights.night(skill, "data.test_share=0.4", *more)

    def after_run(self, workspace):
        """What must hold whether or not the run lived to its end."""
        for path, split in nights.splits(workspace).items():
            assert self.splits.setdefault((workspace, Image.open(path).tobytes()), split) == split, "an image moved"
        if (champion := self.champion()) in self.champions[-1:]:
            return
        recalls = true_recalls(self.file_of(champion), self.things)
        if self.champions:
            assert recalls.keys() >= true_recalls(self.file_of(self.champions[-1]), self.things).keys()
        assert min(recalls.values()) >= max(0.4, self.best - TOLERANCE - SAMPLING), "a bad model is in production"
        assert self.file_of(champion, "weights.safetensors").read_bytes() not in self.kept_out
        self.best = max(self.best, min(recalls.values()))
        self.champions.append(champion)

    @initialize(workspace=WORKSPACES)
    def first_night(self, workspace):
        assert self.run(workspace, 0.6)["status"] == "promoted"
        self.after_run(workspace)

    @rule(workspace=WORKSPACES, skill=SKILLS, is_warm=st.booleans())
    def night(self, workspace, skill, is_warm):
        before = self.champion()
        outcome = self.run(workspace, skill, is_warm)
        assert outcome.code == {"promoted": 0, "unchanged": 0, "rejected": 3}[outcome["status"]]
        assert outcome["champion"]["version"] == self.champion()
        assert Path(outcome["champion"]["onnx"]).read_bytes() == self.file_of(self.champion()).read_bytes()
        if outcome.code == 0:
            assert outcome["version"] == self.champion()
            assert Path(outcome["onnx"]).read_bytes() == self.file_of(self.champion()).read_bytes()
        else:
            assert self.champion() == before and outcome.kinds and outcome["promote_command"]
        if not self.undo and skill >= self.best + 0.2:
            assert outcome.code == 0 or outcome.kinds == ["rolled_back"], "a far better model was refused"
        self.after_run(workspace)

    @rule(workspace=WORKSPACES, skill=SKILLS, writes=st.integers(0, 10))
    def killed_night(self, workspace, skill, writes):
        written = itertools.count()
        with nights.killed_at(self.monkeypatch, lambda _: next(written) == writes):
            self.run(workspace, skill)
        self.after_run(workspace)

    @precondition(lambda self: not self.undo)
    @rule(has_new_class=st.booleans(), workspace=WORKSPACES, skill=SKILLS)
    def grow(self, has_new_class, workspace, skill):
        if has_new_class and "fox" not in self.things:
            self.things["fox"] = 3
            nights.write("data", {"fox": 3}, 40)
        nights.write("data", self.things, 5, next(self.seeds))
        for path in list(Path("data").glob("*/*"))[::7]:
            Image.open(path).copy().save(path, compress_level=next(self.seeds) % 10)
        self.night(workspace, skill, is_warm=False)

    @precondition(lambda self: not self.undo)
    @rule(fault=st.sampled_from(["missing", "renamed", "swapped"]), workspace=WORKSPACES, skill=SKILLS)
    def break_the_data(self, fault, workspace, skill):
        self.undo = {
            "missing": [("data/cat", "lost")],
            "renamed": [("data/cat", "data/kitten")],
            "swapped": [("data/cat", "lost"), ("data/dog", "data/cat"), ("lost", "data/dog")],
        }[fault]
        for source, target in self.undo:
            Path(source).rename(target)
        self.night(workspace, skill, is_warm=False)

    @precondition(lambda self: self.undo)
    @rule(workspace=WORKSPACES, skill=SKILLS)
    def repair_the_data(self, workspace, skill):
        for source, target in reversed(self.undo):
            Path(target).rename(source)
        self.undo = None
        self.night(workspace, skill, is_warm=False)

    @precondition(lambda self: len(self.champions) > 1 and self.champions[-1] > self.champions[-2])
    @rule(workspace=WORKSPACES)
    def roll_back(self, workspace):
        assert nights.command("rollback", "pets", "--workspace", workspace, "--tracking-uri", self.uri).code == 0
        self.kept_out.add(self.file_of(self.champions[-1], "weights.safetensors").read_bytes())
        self.champions.append(self.champions[-2])
        self.best = min(true_recalls(self.file_of(self.champions[-1]), self.things).values())

    @rule(workspace=WORKSPACES)
    def lose_the_downloads(self, workspace):
        for path in Path(workspace).glob("models/*/model.onnx"):
            path.unlink()

    @invariant()
    def the_history_names_every_champion_in_turn(self):
        (model,) = nights.command("status", "--workspace", "a", "--tracking-uri", self.uri, "--json")
        assert [move["version"] for move in model["promotions"]] == self.champions
        assert self.champion() == self.champions[-1]


@pytest.mark.parametrize(("histories", "moves"), [(3, 10), pytest.param(25, 20, marks=pytest.mark.slow)])
def test_the_gate_keeps_its_promises_through_random_histories(stand_in, tmp_path, monkeypatch, histories, moves):
    run_state_machine_as_test(
        lambda: History(tmp_path, monkeypatch),
        settings=settings(
            max_examples=histories,
            stateful_step_count=moves,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
