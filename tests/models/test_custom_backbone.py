import json
import sys
from pathlib import Path
from unittest.mock import ANY

import keras
import numpy as np
import pytest
import tensorflow as tf

from striate.components.train import weights
from striate.configs.errors import InputError
from striate.pipeline import create_model, inspect, load_model, run

NETWORK = """
import keras
import numpy as np
from own_sizes import WIDTH

def build():
    maps = [image := keras.Input((None, None, 3))]
    for _ in range(5):
        x = keras.layers.Conv2D(WIDTH, 3, 2, "same")(maps[-1])
        maps.append(keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.5)(x)))
    return keras.Model(image, maps[2:])

def pretrained():
    # It has no map at stride 32, and loads weights: here, fixed random ones.
    network = build()
    for number, weight in enumerate(network.weights):
        if len(weight.shape) == 4:
            weight.assign(np.random.default_rng(number).normal(0, 0.15, weight.shape))
    network = keras.Model(network.inputs[0], network.outputs[:3])
    network.input_mean = 0.5
    network.input_std = 0.25
    return network

def flat():
    return keras.Sequential([keras.layers.Conv2D(4, 3)])
"""


@pytest.fixture(autouse=True)
def own_net(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    Path("own_net.py").write_text(NETWORK)
    Path("own_sizes.py").write_text("WIDTH = 12")


def test_a_pretrained_backbone_is_frozen_and_its_head_warmed_up(project):
    own = ["model.backbone=own_net:pretrained", "model.weights=imagenet", "model.frozen_stages=2"]
    project(*own, "train.steps=4", until="train")
    (folder,) = Path("striate-runs/artifacts/train").glob("*/manifest.json")
    assert json.loads(folder.read_text())["facts"]["history"][0] == {
        "step": 0,
        "val_accuracy": 1,
        "val_loss": ANY,
        "val_score": ANY,
    }
    model = create_model("classify", *own, classes=3)
    kernels = [weight for weight in model.backbone.network.weights if len(weight.shape) == 4]
    assert [weight.trainable for weight in kernels] == [False, False, True, True]
    trained = weights.read(folder.with_name("weights.safetensors"))[0]
    np.testing.assert_array_equal(trained[kernels[0].key], kernels[0])
    assert not any(values.any() for name, values in trained.items() if name.endswith("running_mean"))
    np.testing.assert_allclose(model.backbone.standardise(tf.fill((1, 1, 1, 3), 255.0)), 2, rtol=1e-6)


def test_a_backbone_that_loads_no_weights_is_not_frozen_silently():
    with pytest.raises(InputError, match=r"loads no weights.*\n.*model\.weights=none"):
        create_model("classify", classes=2, backbone="own_net:build")


@pytest.mark.parametrize("recipe", ["classify", "segment", "instances"])
def test_a_saved_model_needs_neither_the_users_module_nor_a_map_at_stride_32(recipe):
    model = create_model(recipe, "data.image_size=64", classes=2, backbone="own_net:pretrained")
    model.save("m.keras")
    Path("own_net.py").unlink()
    del sys.modules["own_net"]
    pixels = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    outputs = (keras.tree.flatten(one(pixels)) for one in (model, load_model("m.keras")))
    for before, after in zip(*outputs, strict=True):
        np.testing.assert_array_equal(after, before)


@pytest.mark.slow
def test_a_users_own_backbone_trains_and_a_change_to_its_code_is_noticed(project, scenes):
    own = ["model.backbone=own_net:build", "train.steps=40"]
    assert project(*own).metrics["accuracy"] == 1
    assert [layer["receptive_field"] for layer in inspect("classify@champion")["layers"]] == [3, 7, 15, 31, 63, None]
    dense = ["segment", f"data.path={scenes}", "model.weights=none", "data.image_size=64", "train.steps=2"]
    assert run(*dense, own[0], until="export").steps[-1].name == "export"
    with pytest.raises(InputError, match="strides 4, 8, 16"):
        run(*dense, "model.backbone=own_net:flat")
    Path("own_sizes.py").write_text("WIDTH = 13")
    assert project(*own, dry_run=True).steps[3].reason == "own_sizes.py, the weights that own_net:build loads changed"
    with pytest.raises(InputError, match=r"nowhere of model\.backbone cannot be found"):
        project("model.backbone=nowhere:build")
