import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from striate.components.training import weights
from striate.models.backbones import BACKBONES, build_backbone
from striate.models.backbones.base import Options
from striate.models.classifier import Classifier
from striate.models.layers import Conv

# Written by benchmarks/timm_reference.py, with timm and PyTorch.
TIMM_LOGITS = json.loads((Path(__file__).parent / "timm_logits.json").read_text())
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 75, 98, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("resnet18", 11_689_512),
        ("resnet34", 21_797_672),
        ("resnet50", 25_557_032),
        ("resnet101", 44_549_160),
        ("resnet152", 60_192_808),
        ("mobilenet_v3", 5_483_032),
    ],
)
def test_trainable_parameters_at_1000_classes_are_the_published_number(name, count):
    model = Classifier(build_backbone(name, Options()), 1000)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == count
    assert len(weights.named_weights(model)) == len(model.weights)


@pytest.mark.parametrize("name", [name for name in BACKBONES if name not in ("resnet101", "resnet152")])
@pytest.mark.parametrize("output_stride", [32, 8])
def test_every_backbone_returns_a_pyramid(name, output_stride):
    backbone = build_backbone(name, Options(top=False, output_stride=output_stride))
    shapes = {level: tuple(x.shape) for level, x in backbone(tf.zeros((2, 64, 96, 3))).items()}
    strides = {level: min(2**level, output_stride) for level in range(1, 6)}
    assert shapes == {level: (2, 64 // s, 96 // s, backbone.channels[level]) for level, s in strides.items()}


@pytest.mark.parametrize("name", TIMM_LOGITS)
def test_logits_match_timms(name):
    values, _ = weights.read(weights.imagenet_file(name))
    head = "fc" if "fc.weight" in values else "classifier"
    values |= {f"head.logits.{part}": values[f"{head}.{part}"] for part in ("weight", "bias")}
    model = Classifier(build_backbone(name, Options()), 1000)
    variables = weights.named_weights(model)
    weights.assign(variables, weights.from_timm(values, variables))
    np.testing.assert_allclose(model(PIXELS)[0][:, ::20], TIMM_LOGITS[name], atol=1e-3)


@pytest.mark.parametrize("depthwise", [False, True])
def test_a_folded_norm_equals_convolution_then_norm(depthwise):
    random, conv = np.random.default_rng(0), Conv("c", 4, 4, 3, dilation=2, depthwise=depthwise, norm="n")
    for weight in conv.weights:
        weight.assign(random.uniform(0.5, 2, weight.shape))
    x = random.normal(size=(2, 8, 8, 4)).astype(np.float32)
    plain = (tf.nn.depthwise_conv2d if depthwise else tf.nn.conv2d)(x, conv.kernel, [1] * 4, "SAME", dilations=[2, 2])
    expected = tf.nn.batch_normalization(plain, conv.mean, conv.variance, conv.bias, conv.gain, 1e-5)
    np.testing.assert_allclose(conv(x), expected, atol=1e-4)


def test_batch_statistics_move_only_while_training_an_unfrozen_stage():
    backbone = build_backbone("resnet18", Options())
    backbone.freeze(2)
    variables = weights.named_weights(backbone)
    backbone(PIXELS)
    assert not variables["layer2.0.bn1.running_mean"].numpy().any()
    backbone(PIXELS, training=True)
    assert variables["layer2.0.bn1.running_mean"].numpy().any()
    assert not variables["layer1.0.bn1.running_mean"].numpy().any()
    assert {weight.name.partition(".")[0] for weight in backbone.trainable_weights} == {"layer2", "layer3", "layer4"}
