"""tests/pipeline/format-1 holds a version's files as release 0.1.0 wrote them, from the `photos` fixture."""

from pathlib import Path

import numpy as np

from striate.components import export, version_files
from striate.components.model_file import ModelFile
from striate.pipeline import inspect, predict

OLD = Path(__file__).parent / "format-1"


def test_a_released_model_predicts_restores_and_starts_a_new_run(project):
    assert {row["label"] for row in predict(OLD / version_files.MODEL, "data/green")} == {"green"}
    batch = np.random.default_rng(0).integers(0, 256, (2, 20, 20, 3), np.uint8)
    found = export.restored(OLD / version_files.WEIGHTS).serve(batch)["probabilities"]
    np.testing.assert_allclose(found, ModelFile(OLD / version_files.MODEL).run(batch)["probabilities"], atol=1e-4)
    assert inspect(OLD / version_files.MODEL, "data/red")["layers"][0]["name"] == "c1"
    assert project(f"model.weights={OLD / version_files.WEIGHTS}", "train.steps=1").metrics["accuracy"] == 1
