"""What earlier releases stored, from tests/pipeline/format-1.

The model and its weights are release 0.1.0's, from the `photos` fixture. The workspace is release 0.3.0's, after four
of `nights` in /srv/pets: version 1 was rejected, 2 promoted at 0.7, 3 promoted at 0.9 and rolled back, and 4 rejected.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import nights
import numpy as np
import pytest
from PIL import Image

from striate.components.core import version_files
from striate.components.export import step as export
from striate.components.inference.model_file import ModelFile
from striate.pipeline import inspect, predict, status

OLD = Path(__file__).parent / "format-1"


def test_a_released_model_predicts_restores_and_starts_a_new_run(project):
    assert {row["label"] for row in predict(OLD / version_files.MODEL, "data/green")} == {"green"}
    batch = np.random.default_rng(0).integers(0, 256, (2, 20, 20, 3), np.uint8)
    found = export.restore_learner(OLD / version_files.WEIGHTS).serve(batch)["probabilities"]
    np.testing.assert_allclose(found, ModelFile(OLD / version_files.MODEL).run(batch)["probabilities"], atol=1e-4)
    assert inspect(OLD / version_files.MODEL, "data/red")["layers"][0]["name"] == "c1"
    assert project(f"model.weights={OLD / version_files.WEIGHTS}", "train.steps=1").metrics["accuracy"] == 1


@pytest.fixture
def old_splits(stand_in):
    """Unpacks the workspace and its data into the current folder."""
    shutil.unpack_archive(OLD / "workspace.tar.xz", filter="data")
    addresses = {"experiments": "artifact_location", "runs": "artifact_uri", "model_versions": "source"}
    with contextlib.closing(sqlite3.connect("striate-runs/mlflow.db")) as database, database:
        for table, column in addresses.items():
            database.execute(f"UPDATE {table} SET {column} = replace({column}, '/srv/pets', ?)", [str(Path.cwd())])
    return {str(Path(file).absolute()): split for file, split in json.loads(Path("splits.json").read_text()).items()}


def test_a_released_workspace_goes_on_with_its_champion_history_and_splits(old_splits):
    assert (nights.night(0.7)["status"], nights.champion()) == ("unchanged", 2)
    assert nights.splits() == old_splits
    assert nights.night(0.9).kinds == ["rolled_back"]

    for path in old_splits:
        Image.open(path).copy().save(path, compress_level=0)
    nights.write("data", {"cat": 0, "dog": 1, "eel": 2}, 6, seed=1)
    better = nights.night(1.0, "model.weights=pets@champion")
    assert nights.splits().items() >= old_splits.items()
    assert (better["status"], better["examples"]["test"]) == ("promoted", [*nights.splits().values()].count("test"))
    assert [move["version"] for move in status()[0]["promotions"]] == [2, 3, 2, better["version"]]
    assert (nights.command("rollback", "pets").code, nights.champion()) == (0, 2)


def test_a_released_champion_is_defended_against_swapped_labels(old_splits):
    for source, target in (("cat", "swapping"), ("dog", "cat"), ("swapping", "dog")):
        Path("data", source).rename(Path("data", target))
    swapped = nights.night(1.0)
    assert (swapped.kinds, nights.champion()) == (["changed_labels"], 2)
    assert "cat (" in swapped["decision"] and "dog (" in swapped["decision"]
