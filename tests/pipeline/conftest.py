import shutil

import nights
import pytest


@pytest.fixture
def stand_in(tmp_path, monkeypatch, empty_workspace):
    """A fresh current folder, in which runs train the look-up table of `nights`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(empty_workspace, "striate-runs")
    shutil.copy(empty_workspace / "mlflow.db", "store.db")  # for workspaces that share one
    nights.install(monkeypatch)
