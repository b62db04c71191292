"""Baselines, `embed`, `inspect` and a user's own backbone."""

import csv
import json
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from striate.components.analysis import model_summary
from striate.components.inference.model_file import ModelFile
from striate.configs.errors import InputError
from striate.pipeline import cli, embed, inspect, run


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


def test_embeddings_are_the_models_and_clusters_and_neighbours_follow_colour(colour_run, tmp_path):
    result, root = colour_run
    query = root / "data/red/0-0.png"
    (broken := tmp_path / "broken.png").write_text("no")
    found = embed(result.onnx, root / "data", broken, out=tmp_path / "out", like=query, clusters=3)
    rows = list(csv.DictReader(Path(found["table"]).read_text("utf-8-sig").splitlines()))
    expected = ModelFile(result.onnx).run(np.asarray(Image.open(rows[7]["file"]))[None])["embedding"][0]
    np.testing.assert_allclose(np.load(found["embeddings"])[7], expected, atol=1e-5)
    assert len({(row["cluster"], Path(row["file"]).parent.name) for row in rows}) == 3 and found["clusters"] == [20] * 3
    near = [Path(row["file"]) for row in found["neighbours"]]
    assert len(near) == 8 and query not in near and {path.parent.name for path in near} == {"red"}
    assert len(found["unreadable"]) == 1
    assert embed(result.onnx, query, out=tmp_path / "out")["clusters"] == [1]


def test_embed_keeps_a_users_file_and_refuses_a_model_without_embeddings(colour_run, scene_runs, scenes, tmp_path):
    with pytest.raises(InputError, match="has no embedding"):
        embed(scene_runs("segment").onnx, scenes, out=tmp_path)
    (tmp_path / "embeddings.npy").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        embed(colour_run[0].onnx, scenes, out=tmp_path)


def test_resnet18_has_its_published_cost_and_receptive_field(learner_for, photos, tmp_path):
    learner, _ = learner_for("classify", photos(tmp_path), "model.backbone=resnet18", "data.image_size=224")
    learner.backbone.stages[0].layers[0].bias.assign([-1e6] * 5 + [0] * 59)
    layers = model_summary.layers(learner, [np.random.default_rng(0).integers(0, 256, (3, 224, 224, 3), np.uint8)])
    assert (layers[0].shape, layers[0].flops, layers[0].dead_units) == ([112, 112, 64], 2 * 112**2 * 64 * 147, 5)
    assert sum(layer.flops for layer in layers) == pytest.approx(2 * 1.814e9, rel=1e-3)  # torchvision's figure
    assert [layer.receptive_field for layer in layers if layer.name in ("conv1", "layer4.1.conv2", "head.logits")] == [
        7,
        435,
        None,
    ]


def test_grad_cam_lights_the_place_that_decides(learner_for, photos, tmp_path):
    learner, _ = learner_for("classify", photos(tmp_path), "model.backbone=small_cnn", "data.image_size=128")
    for stage in learner.backbone.stages:
        stage.layers[0].kernel.assign(tf.fill(stage.layers[0].kernel.shape, 0.01))
    learner.model.logits.kernel.assign(np.tile([[0, 1.0, 0]], (128, 1)))
    pixels = np.zeros((2, 128, 128, 3), np.uint8)
    pixels[:, 84:108, 20:44] = 255
    answers, heat = learner.grad_cam(pixels)
    assert answers[0].startswith("green") and np.argwhere(heat[0] == 1).tolist() == [[3, 1]] and heat[0, 0, 3] == 0


def test_inspect_describes_every_task(colour_run, scene_runs, stereo_run, tmp_path, capsys):
    words = [
        "inspect",
        "colours@champion",
        "--workspace",
        colour_run[1] / "runs",
        "--json",
        "--out",
        tmp_path / "a.html",
    ]
    assert cli.main([*map(str, words)]) == 0
    assert json.loads(capsys.readouterr().out)["parameters"] == 456 + 2416 + 48120 + 10164 + 255  # LeNet-5 on RGB
    assert all(title in (tmp_path / "a.html").read_text() for title in ("Grad-CAM", "Filters of c1", "Feature maps"))
    for result, layer in (
        (scene_runs("segment"), "head.logits"),
        (scene_runs("instances"), "mask."),
        (stereo_run, "up2"),
    ):
        assert any(
            row["name"].startswith(layer) and row["flops"]
            for row in inspect(result.onnx, out=tmp_path / "b.html")["layers"]
        )


NETWORK = """
import keras
from own_sizes import WIDTH

def build():
    maps = [image := keras.Input((None, None, 3))]
    for _ in range(5):
        x = keras.layers.Conv2D(WIDTH, 3, 2, "same")(maps[-1])
        maps.append(keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.5)(x)))
    return keras.Model(image, maps[2:])

def flat():
    return keras.Sequential([keras.layers.Conv2D(4, 3)])
"""


@pytest.mark.slow
def test_a_users_own_backbone_trains_and_a_change_to_its_code_is_noticed(project, scenes, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_net.py").write_text(NETWORK)
    Path("own_sizes.py").write_text("WIDTH = 12")
    own = ["model.backbone=own_net:build", "train.steps=40"]
    assert project(*own).metrics["accuracy"] == 1
    assert [layer["receptive_field"] for layer in inspect("classify@champion")["layers"]] == [3, 7, 15, 31, 63, None]
    dense = ["segment", f"data.path={scenes}", "model.weights=none", "data.image_size=64", "train.steps=2"]
    assert run(*dense, own[0], until="export").layers[-1].name == "export"
    with pytest.raises(InputError, match="strides 4, 8, 16 and 32"):
        run(*dense, "model.backbone=own_net:flat")
    Path("own_sizes.py").write_text("WIDTH = 13")
    assert project(*own, dry_run=True).layers[2].reason == "own_sizes.py, the weights that own_net:build loads changed"
    with pytest.raises(InputError, match=r"nowhere of model\.backbone cannot be found"):
        project("model.backbone=nowhere:build")
