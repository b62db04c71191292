import nights
import pytest


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """A fresh current folder, in which runs train the look-up table of `nights`."""
    monkeypatch.chdir(tmp_path)
    nights.install(monkeypatch)
