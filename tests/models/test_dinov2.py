import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from striate.components.data import images
from striate.components.export import int8_transformer
from striate.components.export.convert import write_onnx
from striate.components.export.ensemble import Ensemble
from striate.components.export.parity import verify
from striate.components.inference.model_file import ModelFile
from striate.components.train import weights
from striate.models.backbones import build_backbone, dinov2
from striate.models.backbones.base import BackboneOptions
from striate.models.layers.transformer import bicubic_weights

# Written by benchmarks/timm_reference.py, with timm and PyTorch.
TIMM_TOKENS = json.loads((Path(__file__).parent / "timm_tokens.json").read_text())


@pytest.fixture(scope="module")
def pretrained():
    backbone = build_backbone("dinov2_small", BackboneOptions())
    weights.load_published(backbone, weights.published_file("dinov2_small"))
    return backbone


@pytest.mark.parametrize("size", TIMM_TOKENS)
def test_tokens_are_timms(size, pretrained):
    pixels = np.random.default_rng(0).integers(0, 256, (1, *map(int, size.split()), 3), np.uint8)
    class_token, patches = np.split(pretrained(pixels)[4].numpy().reshape(-1, 768), 2, axis=1)
    np.testing.assert_allclose(np.vstack([class_token[:1], patches])[::7, ::24], TIMM_TOKENS[size], atol=1e-3)


@given(st.integers(1, 60), st.integers(1, 60))
def test_bicubic_weights_resize_as_pillow_does(source, target):
    row = np.random.default_rng(source).random((1, source), np.float32)
    expected = np.asarray(Image.fromarray(row).resize((target, 1), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(row @ bicubic_weights(source, target).numpy().T, expected, atol=1e-4)


def test_tokens_attend_within_their_own_window_and_return_to_their_places():
    def add_window_mean(tokens):
        return tokens + 100 * tf.reduce_mean(tokens[:, 1:], 1, keepdims=True)

    patches = np.arange(2 * 4 * 5, dtype=np.float32).reshape(2, 4, 5, 1)
    _, result = dinov2._attend_in_windows([add_window_mean], tf.zeros((2, 1)), tf.constant(patches), max_side=3)
    expected = patches.copy()
    for rows in ([0, 1], [2, 3]):
        for own, attended in (([0, 1, 2], [0, 1, 2]), ([3, 4], [3, 4, 4])):
            expected[np.ix_([0, 1], rows, own)] += 100 * patches[np.ix_([0, 1], rows, attended)].mean(
                (1, 2), keepdims=True
            )
    np.testing.assert_allclose(result, expected, rtol=1e-6)


@pytest.mark.parametrize("top", [True, False])
@pytest.mark.parametrize("tuned_blocks", [0, 3])
def test_cached_features_give_what_the_pixels_do(top, tuned_blocks):
    backbone = dinov2.build(BackboneOptions("frozen", top=top), width=64)
    backbone.freeze_blocks(tuned_blocks)
    pixels = tf.constant(np.random.default_rng(0).integers(0, 256, (2, 64, 96, 3), np.uint8))
    cached = backbone({"image": pixels, **backbone.features(pixels, backbone.cached_names())})
    for level, expected in backbone(pixels).items():
        pooled = backbone.top or (lambda x: x)
        np.testing.assert_allclose(pooled(cached[level]), pooled(expected), atol=1e-5)


def test_a_classifier_exports_with_fused_norms_and_its_int8_is_close_whatever_the_batch(learner_for, photos, tmp_path):
    folder = photos(tmp_path / "data")
    learner, _ = learner_for("classify", folder, "model.backbone=dinov2_small", "data.image_size=42")
    weights.load(learner, weights.published_file("dinov2_small"))
    write_onnx(Ensemble([learner]), learner.labels, tmp_path / "float.onnx")
    pictures = [images.read(path) for path in sorted(folder.glob("*/*.png"))]
    verify(Ensemble([learner]), tmp_path / "float.onnx", pictures)
    model = onnx.load(tmp_path / "float.onnx")
    assert {node.domain for node in model.graph.node} == {""}
    assert [node.op_type for node in model.graph.node].count("LayerNormalization") == 2 * 12 + 2

    batch = np.stack([picture.image for picture in pictures])
    int8_transformer.write_int8(model, tmp_path / "int8.onnx", [{"image": batch[::2]}])
    assert (tmp_path / "int8.onnx").stat().st_size < 0.3 * (tmp_path / "float.onnx").stat().st_size
    exact, int8 = (ModelFile(tmp_path / name) for name in ("float.onnx", "int8.onnx"))
    expected, actual = (file.run(batch[1::2])["embedding"] for file in (exact, int8))
    assert np.linalg.norm(actual - expected) < 0.15 * np.linalg.norm(expected)
    np.testing.assert_allclose(int8.run(batch[1:2])["embedding"], actual[:1], atol=1e-4)
