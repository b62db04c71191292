"""The contract of `create_model` and `load_model`, over every task and backbone."""

import os
import random
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from PIL import Image

from striate.components.train import weights
from striate.configs.errors import InputError
from striate.configs.loader import load_config
from striate.configs.tasks import TASKS
from striate.models.backbones import BACKBONES
from striate.pipeline import create_model, ensemble, load_model

SIDE = 64
CLASSES = ["dark", "bright"]
PIXELS = np.random.default_rng(0).integers(0, 128, (4, SIDE, SIDE, 3), np.uint8)
PIXELS[1::2] += 127
LABELS = np.arange(4) % 2
TARGETS = {"classify": LABELS, "segment": np.tile(LABELS[:, None, None], (1, SIDE, SIDE))}

LOAD_AND_CALL = """
import sys
import numpy as np
from striate.pipeline import load_model
import keras
for stem in sys.argv[1:]:
    views = list(np.load(f"{stem}.inputs.npy"))
    outputs = keras.saving.load_model(f"{stem}.keras")(views if len(views) > 1 else views[0])
    np.savez(f"{stem}.outputs.npz", *keras.tree.flatten(outputs))
"""


def call(model, views):
    return model(views if len(views) > 1 else views[0])


class SavedModels:
    """Saves models with their outputs, and then checks them all in one fresh process."""

    def __init__(self, folder):
        self.folder = folder
        self.expected = {}

    def add(self, name, model, views):
        model.save(self.folder / f"{name}.keras")
        np.save(self.folder / f"{name}.inputs.npy", views)
        self.expected[name] = keras.tree.flatten(call(model, views))

    def check(self):
        subprocess.run([sys.executable, "-c", LOAD_AND_CALL, *self.expected], cwd=self.folder, check=True)
        for name, expected in self.expected.items():
            (self.folder / f"{name}.keras").unlink()  # VGG's is 500 MB
            loaded = np.load(self.folder / f"{name}.outputs.npz").values()
            for before, after in zip(expected, loaded, strict=True):
                assert np.isfinite(after).all()
                np.testing.assert_array_equal(after, before, name)


def combinations(backbone):
    """The recipes that can be built on it. Stereo has a network of its own."""
    recipes = [task.recipe for task in TASKS.values() if BACKBONES[backbone].has_pyramid or not task.needs_pyramid]
    return [(recipe, backbone) for recipe in recipes if recipe != "stereo"]


QUICK_CASES = [*combinations("lenet5"), ("stereo", None), ("classify", "mobilenet_v3")]


@pytest.mark.parametrize(
    "cases",
    [
        pytest.param(QUICK_CASES, id="every task"),
        *(pytest.param(combinations(name), id=name, marks=pytest.mark.slow) for name in BACKBONES),
    ],
)
def test_a_model_is_created_called_fitted_saved_and_loaded_in_a_fresh_process(cases, tmp_path):
    saved = SavedModels(tmp_path)
    for recipe, backbone in cases:
        task = TASKS[load_config(recipe).task]
        classes = CLASSES if task.has_classes else ()
        model = create_model(recipe, f"data.image_size={SIDE}", classes=classes, backbone=backbone, weights=None)
        assert isinstance(model, keras.Model)
        if recipe in TARGETS:
            assert model(PIXELS).shape == (*TARGETS[recipe].shape, len(CLASSES))
            has_no_norm = backbone.startswith(("vgg", "alexnet", "dinov2"))
            optimiser = keras.optimizers.Adam(1e-5 if has_no_norm else 1e-3)
            model.compile(optimiser, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
            losses = model.fit(PIXELS, TARGETS[recipe], epochs=8, shuffle=False, verbose=0).history["loss"]
            assert min(losses[1:]) < 0.97 * losses[0], (recipe, losses)
        # Or a file without weights would pass, as the same seed makes the same ones again.
        for number, weight in enumerate(model.weights):
            weight.assign(weight * np.random.default_rng(number).uniform(0.9, 1.1, weight.shape))
        saved.add(f"{recipe}-{backbone}", model, [PIXELS[:2]] * len(task.inputs))
    saved.check()


def assert_agrees_with_file(model, path, views):
    session = onnxruntime.InferenceSession(path)
    feeds = {tensor.name: view for tensor, view in zip(session.get_inputs(), views, strict=True)}
    outputs = call(model, views)
    assert set(outputs) == {tensor.name for tensor in session.get_outputs()}
    for name, expected in zip(outputs, session.run(list(outputs), feeds), strict=True):
        if expected.dtype == np.uint8:  # rounding can change a pixel
            assert np.mean(outputs[name].numpy() == expected) > 0.999, name
        else:
            np.testing.assert_allclose(outputs[name], expected, rtol=1e-3, atol=1e-3, err_msg=name)


def test_a_loaded_version_agrees_with_its_onnx_file_and_can_be_saved(
    colour_run, scene_runs, stereo_run, autoencoder_run, anomaly_run, multilabel_run, scenes, pairs, tmp_path
):
    scene = [np.stack([Image.open(scenes / f"{number}.png") for number in (0, 1)])]
    pair = [np.asarray(Image.open(pairs / "scene0" / name))[None] for name in ("im0.png", "im1.png")]
    saved = SavedModels(tmp_path)
    results = [result for result, _ in (colour_run, autoencoder_run, anomaly_run, multilabel_run)]
    for result in (*results, scene_runs("segment"), scene_runs("instances"), stereo_run):
        model = load_model(f"{result.name}/{result.version}", workspace=Path(result.onnx).parents[4])
        views = pair if result is stereo_run else scene
        assert_agrees_with_file(model, result.onnx, views)
        saved.add(result.name, model, views)
    saved.check()


@pytest.mark.slow
def test_a_loaded_ensemble_averages_models_and_views_as_its_file_does(project):
    for seed in range(2):
        project(f"seed={seed}")
    result = ensemble("classify/1", "classify/2", "export.flip=true", "export.crops=true")
    assert_agrees_with_file(load_model("classify/3"), result.onnx, [PIXELS])


def test_imagenet_weights_are_the_default_and_the_recipes_stages_are_frozen():
    model = create_model("classify", "model.frozen_stages=2", classes=3, backbone="resnet18")
    published = weights.read(weights.published_file("resnet18"))[0]["layer3.0.conv1.weight"]
    np.testing.assert_array_equal(
        weights.named_weights(model)["layer3.0.conv1.weight"], published.transpose(2, 3, 1, 0)
    )
    trained = {weight.name.partition(".")[0] for weight in model.trainable_weights}
    assert trained == {"layer2", "layer3", "layer4", "head"}


def test_building_leaves_the_callers_generators_and_precision_alone():
    def draws(between):
        keras.utils.set_random_seed(7)
        between()
        initial = keras.layers.Dense(2).kernel_initializer((2, 2))
        return [random.random(), np.random.random(), float(tf.random.uniform(())), initial.numpy().tolist()]

    assert draws(lambda: create_model("classify", classes=2, backbone="lenet5")) == draws(lambda: None)
    assert keras.config.dtype_policy().name == "float32"


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "needs its classes"), ({"classes": 2, "weights": "pets@champion"}, "not imagenet, None or")],
)
def test_a_model_that_cannot_be_made_gets_a_short_error(options, message):
    with pytest.raises(InputError, match=message):
        create_model("classify", **options)


def test_another_keras_backend_is_left_alone_and_named_in_an_error():
    script = """
import os, striate.components, striate.pipeline
print(os.environ["KERAS_BACKEND"])
striate.pipeline.create_model("classify", classes=2)
"""
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == "jax\n"
    assert "Keras is set to the backend jax" in done.stderr
