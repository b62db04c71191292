import numpy as np
import pytest
import tensorflow as tf

from striate.components.analysis import model_summary
from striate.components.analysis.grad_cam import grad_cam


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
    heat = grad_cam(learner.model, pixels)
    assert np.argwhere(heat[0] == 1).tolist() == [[3, 1]] and heat[0, 0, 3] == 0
