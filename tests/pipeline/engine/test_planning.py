from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from striate.components.core.hardware import Machine
from striate.configs.loader import load_config
from striate.pipeline.engine.planning import Plans
from striate.pipeline.engine.starting_weights import backbone_of
from striate.pipeline.store.workspace import Workspace


def test_the_choice_stays_until_the_data_has_doubled_or_a_limit_changes(photos, ingested, tmp_path, monkeypatch):
    def night(cores, *limits):
        monkeypatch.setattr(Machine, "here", lambda: Machine(cores, True, False))
        plans = Plans(Workspace(tmp_path), "model")
        plan = plans.for_run(load_config("classify", ["train.minutes=0.01", *limits]), ingested(tmp_path / "data"))
        plans.remember(plan)
        return plan

    photos(tmp_path / "data", 10)
    assert night(cores=1).sentence() == "The network is mobilenet_v3 at 112 pixels, to fit train.minutes."
    photos(tmp_path / "data", 3, seed=1)
    assert night(cores=10_000).choice.backbone == "mobilenet_v3"
    photos(tmp_path / "data", 15, seed=2)
    assert night(cores=10_000).choice.backbone == "dinov2_base"
    assert night(10_000, "gate.max_megabytes=150").choice.backbone == "dinov2_small"


def test_a_warm_start_takes_its_parents_backbone_and_the_report_says_so(project):
    project()
    result = project("model.backbone=auto", "model.weights=classify@champion", "name=child")
    assert result.network["backbone"] == "lenet5"
    assert "The network is lenet5 at 16 pixels." in Path(result.report).read_text()
    assert load_config(result.config).model.backbone == "lenet5"


@pytest.mark.parametrize(
    ("tensors", "expected"),
    [({"cls_token": (1, 1, 768)}, "dinov2_base"), ({"conv_stem.weight": (16, 3, 3, 3)}, "mobilenet_v3")],
)
def test_a_published_file_is_recognised(tensors, expected, tmp_path):
    path = tmp_path / "model.safetensors"
    safetensors.numpy.save_file({name: np.zeros(shape, np.float32) for name, shape in tensors.items()}, path)
    assert backbone_of(path) == expected
