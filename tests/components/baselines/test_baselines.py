from pathlib import Path

import mlflow
import pytest

from striate.configs.errors import InputError
from striate.pipeline import run


def test_baselines_are_logged_once_beside_the_run(project):
    result = project(baselines=True)
    assert {(row["features"], row["head"]) for row in result.baselines} == {("pixels", "template")} | {
        (features, head)
        for features in ("pixels", "filter_bank", "mobilenet_v3")
        for head in ("softmax", "hinge", "mlp", "knn")
    }
    assert all(row["accuracy"] == 1 for row in result.baselines if row["features"] == "pixels")
    assert project(baselines=True).baselines == result.baselines
    client = mlflow.MlflowClient(f"sqlite:///{Path.cwd()}/striate-runs/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("classify").experiment_id])
    assert len(runs) == 14 and all("test_accuracy" in run.data.metrics for run in runs)
    with pytest.raises(InputError, match="classification only"):
        run("segment", baselines=True)


@pytest.mark.parametrize(("backbone", "head"), [("filter_bank", "knn"), ("pixels", "template"), ("pixels", "mlp")])
def test_a_baseline_can_be_registered_and_served(backbone, head, project):
    result = project(f"model.backbone={backbone}", f"model.head={head}")
    assert result.status == "promoted" and result.metrics["accuracy"] == 1
