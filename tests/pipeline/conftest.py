import shutil

import nights
import pytest


@pytest.fixture
def stand_in(tmp_path, monkeypatch, empty_workspace):
    """A fresh current folder, in which runs train the look-up table of `nights`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(empty_workspace, "striate-runs")
    shutil.copy(empty_workspace / "mlflow.db", nights.STORE)
    nights.install(monkeypatch)


@pytest.fixture
def given(stand_in):
    """Given splits, with 200 test images."""
    nights.write("data/train", nights.PETS, 12)
    nights.write("data/test", nights.PETS, 50, seed=1)


@pytest.fixture
def drawn(stand_in):
    """Class folders, from which about 50 test images are drawn."""
    nights.write("data", nights.PETS, 80)
