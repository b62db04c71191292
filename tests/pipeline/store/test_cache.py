import re
import shutil
from pathlib import Path

import pytest

from striate.components.data.dataset import read_examples
from striate.pipeline import gc, run
from striate.pipeline.engine.step import NAMES
from striate.pipeline.store import code_key


def ran(result):
    return {step.name: step.reason for step in result.steps if not step.cached}


def test_each_change_reruns_exactly_the_steps_that_it_affects(project, ingested):
    first = project()
    assert (first.status, ran(first)) == ("promoted", dict.fromkeys(NAMES, "first run"))
    assert ((again := project()).status, ran(again), again.onnx) == ("unchanged", {}, first.onnx)
    trained, tested = (
        Path(next(read_examples(ingested(Path("data").absolute()), split)).path) for split in ("train", "test")
    )

    trained = trained.rename(trained.with_name("renamed.png"))
    assert ran(project()) == {"ingest": "the data changed"}

    tested.rename(tested.with_name("shown in the report.png"))
    assert (list(ran(result := project())), result.status, result.version) == (
        ["ingest", "evaluate", "register"],
        "unchanged",
        1,
    )

    trained.rename(trained.parent.with_name("red" if trained.parent.name != "red" else "blue") / trained.name)
    assert list(ran(project())) == [name for name in NAMES if name != "features"]  # LeNet has none

    changed = ran(project("augment.pca=0"))
    assert (list(changed), changed["train"]) == (["train", "export", "evaluate", "register"], "augment.pca changed")
    assert ran(project("augment.pca=0", "gate.tolerance=0.5", "train.checkpoint_seconds=9")) == {
        "register": "gate.tolerance changed"
    }

    Path("striate-runs/artifacts/notes/mine").mkdir(parents=True)
    assert len(gc(dry_run=True)) == len(removed := gc()) > 5
    assert not any(Path(folder).exists() for folder in removed)
    assert Path("striate-runs/artifacts/notes/mine").exists()
    assert Path(first.onnx).exists()  # still a registered version
    assert ran(project("augment.pca=0", "gate.tolerance=0.5")) == {}


@pytest.fixture
def would_run_after(colour_run, quick, tmp_path, monkeypatch):
    """Edits a file in a copy of the source. Gives the first step of a finished run that is then stale, and why."""

    def edit(file, change):
        for folder in ("pipeline", "components", "models", "configs"):
            shutil.copytree(code_key.ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
        source = (tmp_path / file).read_text()
        assert change(source) != source
        (tmp_path / file).write_text(change(source))
        monkeypatch.setattr(code_key, "ROOT", tmp_path)
        monkeypatch.setattr(code_key, "source_of", code_key.source_of.__wrapped__)
        root = colour_run[1]
        settings = [f"data.path={root / 'data'}", f"workspace={root / 'runs'}", "name=colours", *quick]
        return list(ran(run("classify", *settings, dry_run=True)).items())[:1]

    return edit


@pytest.mark.parametrize(
    ("file", "step"),
    [
        ("components/data/splits.py", "ingest"),
        ("components/preprocess/shards.py", "preprocess"),
        ("models/backbones/classic/lenet.py", "train"),
        ("components/train/optimiser.py", "train"),
        ("components/export/onnx_operators.py", "export"),
        ("components/tasks/classification/evaluation.py", "evaluate"),
        ("components/gate/quality.py", "register"),
        ("models/backbones/resnet.py", None),
        ("components/tasks/semantic/training.py", None),
        ("components/tasks/classification/prediction.py", "evaluate"),
        ("pipeline/cli/verbs.py", None),
    ],
)
def test_editing_code_reruns_the_step_that_runs_it(file, step, would_run_after):
    assert would_run_after(file, lambda source: source + "EDITED = True\n") == (
        [(step, f"{file} changed")] if step else []
    )


@pytest.mark.parametrize("file", ["configs/schema.py", "configs/data_section.py"])
def test_editing_the_description_of_a_setting_reruns_nothing(file, would_run_after):
    assert would_run_after(file, lambda source: re.sub(r'(= setting\(None, ")', r"\1Edited. ", source)) == []


def test_every_library_that_a_step_imports_has_a_version():
    _, libraries = code_key.code_and_libraries(["striate.pipeline.engine.steps"])
    assert {"tensorflow", "PIL", "apache_beam"} <= libraries.keys()
    assert "absent" not in libraries.values()


def test_damaged_artifacts_and_a_deleted_store_are_made_again(project):
    project()
    root = Path("striate-runs")
    next(root.glob("artifacts/preprocess/*/*-train.*")).write_bytes(b"cut")
    next(root.glob("artifacts/export/*/manifest.json")).write_text('{"form')
    shutil.rmtree(root / "artifacts" / "evaluate")
    assert (list(ran(result := project())), result.status) == (["preprocess", "export", "evaluate"], "unchanged")
    (root / "mlflow.db").unlink()
    assert ran(project(dry_run=True)) == {"register": "its last output is missing or out of date"}
