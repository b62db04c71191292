import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from striate.components.data import images
from striate.components.data.labels import Labels
from striate.components.export.convert import write_onnx
from striate.components.export.ensemble import Ensemble
from striate.components.export.parity import verify
from striate.components.tasks.learner import Setup
from striate.components.train import weights
from striate.components.train.build import build_learner
from striate.components.train.devices import Devices
from striate.components.train.train_step import TrainStep
from striate.configs.schema import Augment, Model, Train
from striate.models.backbones import BACKBONES, build_backbone, fixed
from striate.models.backbones.base import BackboneOptions
from striate.models.backbones.classic import alexnet
from striate.models.classifier import Classifier
from striate.models.layers.conv2d import Conv
from striate.models.layers.dense import Dense
from striate.models.layers.functional import adaptive_avg_pool
from striate.pipeline import run

# Written by benchmarks/timm_reference.py, with timm and PyTorch.
TIMM_LOGITS = json.loads((Path(__file__).parent / "timm_logits.json").read_text())
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 75, 98, 3), np.uint8)
TWINS = ("resnet34", "resnet101", "resnet152", "vgg19", "dinov2_base")  # others in the table, but larger
LARGE = (*TWINS, "resnet50", "densenet121", "vgg16", "googlenet", "dinov2_small")  # slow to convert


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("resnet18", 11_689_512),
        ("resnet34", 21_797_672),
        ("resnet50", 25_557_032),
        ("resnet101", 44_549_160),
        ("resnet152", 60_192_808),
        ("mobilenet_v3", 5_483_032),
        ("vgg16", 138_357_544),
        ("vgg19", 143_667_240),
        ("densenet121", 7_978_856),
        ("alexnet", 61_100_840),
        ("googlenet", 6_998_552 + 7_280),  # the paper's layers, and batch norm's scale for each of their channels
        ("resnet20", 272_474 + 65 * 990),  # published for 10 classes
    ],
)
def test_trainable_parameters_at_1000_classes_are_the_published_number(name, count):
    model = Classifier(build_backbone(name, BackboneOptions()), 1000)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights if "aux" not in weight.name) == count
    assert len(weights.named_weights(model)) == len(model.weights)


@pytest.mark.parametrize("name", [name for name, entry in BACKBONES.items() if entry.has_pyramid and name not in TWINS])
@pytest.mark.parametrize("output_stride", [32, 8])
def test_every_backbone_returns_a_pyramid(name, output_stride):
    backbone = build_backbone(name, BackboneOptions(top=False, output_stride=output_stride))
    shapes = {level: tuple(x.shape) for level, x in backbone(tf.zeros((2, 64, 96, 3))).items() if level > 1}
    strides = {level: min(2**level, output_stride) for level in range(2, 6)}
    assert shapes == {level: (2, 64 // s, 96 // s, backbone.channels[level]) for level, s in strides.items()}


def learns_and_exports(path, rate=3e-4, steps=6, **model):
    """The contract: it builds, learns a small batch, and onnxruntime gives what Keras does."""
    train = Train(batch_size=4, precision="float32")
    sections = {"model": Model(weights="none", **model), "augment": Augment(), "train": train}
    known = {"task": "classification", "classes": ["a", "b"]}
    learner = build_learner(Setup(image_size=32, seed=0, **known, **sections), [0, 1, 0, 1])
    train_step, pixels = (
        TrainStep(learner, Devices(train, learner.setup.model.backbone)),
        np.random.default_rng(0).integers(0, 128, (4, 32, 32, 3), np.uint8),
    )
    pixels[::2, :16] += 127
    batch = {
        "image": tf.constant(pixels),
        "label": tf.constant([0, 1, 0, 1], tf.int64),
        "slot": tf.range(4, dtype=tf.int64),
    }
    losses = [
        train_step.update(batch, tf.constant(step, tf.int64), tf.constant(rate), tf.constant(False))["class"]
        .numpy()
        .mean()
        for step in range(steps)
    ]
    assert losses[-1] < 0.95 * losses[0], losses
    write_onnx(Ensemble([learner]), Labels(["a", "b"]), path)
    verify(Ensemble([learner]), path, [images.decode(images.to_bytes(Image.fromarray(one), "PNG")) for one in pixels])
    path.unlink()


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LARGE)) for name in BACKBONES])
def test_every_backbone_learns_a_small_batch_and_matches_in_onnxruntime(name, tmp_path):
    rate = 2e-6 if name.startswith(("vgg", "alex", "dino")) else 2e-3  # those have no batch norm
    learns_and_exports(tmp_path / "m.onnx", rate, 10 if rate > 1e-4 else 4, backbone=name)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["segment", "instances"])
@pytest.mark.parametrize("name", ["alexnet", "vgg16", "googlenet", "densenet121", "resnet20"])
def test_the_classic_backbones_train_and_export_under_dense_heads(name, recipe, scenes, tmp_path):
    settings = [f"model.backbone={name}", "model.weights=none", "data.image_size=64", "train.steps=2"]
    result = run(
        recipe, f"data.path={scenes}", f"workspace={tmp_path}", *settings, "train.validations=1", until="evaluate"
    )
    assert result.metrics


@pytest.mark.parametrize("activation", ["leaky_relu", "prelu", "elu", "tanh", "sigmoid", "maxout"])
def test_every_activation_learns_and_exports(activation, tmp_path):
    learns_and_exports(tmp_path / "m.onnx", 3e-3, 40, backbone="lenet5", activation=activation)


@pytest.mark.parametrize("name", ["mobilenet_v3", "resnet20", "densenet121"])
def test_maxout_keeps_the_width_of_depthwise_residual_and_dense_blocks(name):
    backbone = build_backbone(name, BackboneOptions(top=False, activation="maxout"))
    assert {level: x.shape[3] for level, x in backbone(PIXELS[:, :32, :32]).items()} == backbone.channels


@pytest.mark.parametrize(
    ("activation", "expected"),
    [("leaky_relu", [-0.2, 3]), ("prelu", [-0.5, 3]), ("elu", [np.exp(-2) - 1, 3]), ("maxout", [3, 5])],
)
def test_activations_give_hand_computed_values(activation, expected):
    layer = Dense("d", 1, 2, activation=activation)
    layer.kernel.assign(np.array([[-2, 3, 5, 4]], np.float32)[:, : layer.kernel.shape[1]])
    np.testing.assert_allclose(layer(tf.ones((1, 1)))[0], expected, rtol=1e-6)


def test_response_normalisation_follows_the_papers_formula():
    x = np.random.default_rng(0).uniform(0, 90, 8).astype(np.float32)
    expected = [x[i] / (2 + 1e-4 * np.sum(x[max(0, i - 2) : i + 3] ** 2)) ** 0.75 for i in range(8)]
    np.testing.assert_allclose(alexnet.response_norm(tf.constant(x[None, None, None]))[0, 0, 0], expected, rtol=1e-4)


def test_a_grid_averages_as_adaptive_pooling_does():
    x = tf.constant(np.arange(10, dtype=np.float32).reshape(1, 5, 2, 1))  # rows 0 to 2 and 2 to 4; columns repeat
    np.testing.assert_allclose(adaptive_avg_pool(x, 2, 3)[0, ..., 0], [[2, 2.5, 3], [6, 6.5, 7]], rtol=1e-6)


def test_the_filter_bank_tells_the_direction_of_stripes():
    stripes = np.tile(np.sin(np.arange(56) * np.pi / 4, dtype=np.float32)[:, None], (56, 1, 3))  # vary along x
    upright, lying = fixed.responses(tf.constant(np.stack([stripes, stripes.transpose(1, 0, 2)]))).numpy()[:, 3, 3]
    assert upright[3] > 0.3 and upright[4] < 1e-5 and lying[4] > 0.3  # Sobel
    assert (upright[5:13].argmax(), lying[5:13].argmax()) == (4, 6)  # Gabor of 8 pixels, at 0 and 90 degrees
    assert upright[13:].argmax() == 0 and lying[13:].argmax() in (4, 5)  # bins of 20 degrees


def test_googlenets_auxiliary_heads_answer_only_in_training():
    model = Classifier(build_backbone("googlenet", BackboneOptions()), 7)
    assert [tuple(x.shape) for x in model.forward(PIXELS, training=True).auxiliary_logits] == [(2, 7), (2, 7)]
    assert not model.forward(PIXELS).auxiliary_logits


@pytest.mark.parametrize("name", TIMM_LOGITS)
def test_logits_match_timms(name):
    values, _ = weights.read(weights.published_file(name))
    head = next(head for head in ("fc", "head.fc", "classifier") if f"{head}.weight" in values)
    values |= {f"head.logits.{part}": values[f"{head}.{part}"] for part in ("weight", "bias")}
    model = Classifier(build_backbone(name, BackboneOptions()), 1000)
    variables = weights.named_weights(model)
    weights.assign(
        variables,
        {name: value for name, value in model.backbone.convert_published(values).items() if name in variables},
    )
    pixels = PIXELS[:, :64, :96] if name in ("vgg16", "densenet121") else PIXELS
    np.testing.assert_allclose(model(pixels)[:, ::20], TIMM_LOGITS[name], atol=1e-3)


@pytest.mark.parametrize("depthwise", [False, True])
def test_a_folded_norm_equals_convolution_then_norm(depthwise):
    random, conv = np.random.default_rng(0), Conv("c", 4, 4, 3, dilation=2, depthwise=depthwise, norm="n")
    for weight in conv.weights:
        weight.assign(random.uniform(0.5, 2, weight.shape))
    x = random.normal(size=(2, 8, 8, 4)).astype(np.float32)
    plain = (tf.nn.depthwise_conv2d if depthwise else tf.nn.conv2d)(x, conv.kernel, [1] * 4, "SAME", dilations=[2, 2])
    expected = tf.nn.batch_normalization(plain, conv.mean, conv.variance, conv.bias, conv.gamma, 1e-5)
    np.testing.assert_allclose(conv(x), expected, atol=1e-4)


def test_batch_statistics_move_only_while_training_an_unfrozen_stage():
    backbone = build_backbone("resnet18", BackboneOptions())
    backbone.freeze(2)
    variables = weights.named_weights(backbone)
    backbone(PIXELS)
    assert not variables["layer2.0.bn1.running_mean"].numpy().any()
    backbone(PIXELS, training=True)
    assert variables["layer2.0.bn1.running_mean"].numpy().any()
    assert not variables["layer1.0.bn1.running_mean"].numpy().any()
    assert {weight.name.partition(".")[0] for weight in backbone.trainable_weights} == {"layer2", "layer3", "layer4"}
