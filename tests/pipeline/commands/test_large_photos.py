"""A large JPEG is decoded at a reduced scale. The same pixels in a BMP file are not, and give the expected result."""

import numpy as np
import pytest
from PIL import Image

from striate.components.data import segmentation
from striate.components.tasks.predictor import open_predictor
from striate.pipeline import predict

SIZE = (4003, 3001)


def both_ways(model, source, folder):
    Image.open(source).resize(SIZE, Image.Resampling.BILINEAR).save(folder / "a.jpg", quality=90)
    Image.open(folder / "a.jpg").save(folder / "b.bmp")
    assert open_predictor(model).decode((folder / "a.jpg").read_bytes()).image.width <= SIZE[0] // 2
    reduced, full = predict(model, folder / "a.jpg", folder / "b.bmp", out=folder / "out")
    for picture in (folder / "out").glob("a.*"):
        assert Image.open(picture).size == Image.open(picture.with_name(f"b{picture.name[1:]}")).size
    return reduced, full


def test_objects_are_in_the_photos_own_pixels(scene_runs, scenes, tmp_path):
    reduced, full = (
        found["objects"][0] for found in both_ways(scene_runs("instances").onnx, scenes / "0.png", tmp_path)
    )
    np.testing.assert_allclose(reduced["box"], full["box"], atol=0.01 * SIZE[0])
    ours, theirs = (segmentation.to_mask(found["segmentation"], SIZE) for found in (reduced, full))
    assert (ours & theirs).sum() / (ours | theirs).sum() > 0.95


def test_labels_are_in_the_photos_own_pixels(scenes, tmp_path):
    from striate.pipeline import run

    small = ["model.backbone=lenet5", "model.weights=none", "train.steps=60", "train.validations=1", "data.max_side=96"]
    model = run("segment", f"data.path={scenes}", f"workspace={tmp_path / 'runs'}", *small).onnx
    reduced, _ = both_ways(model, scenes / "0.png", tmp_path)
    assert len(reduced["shares"]) > 1
    ours, theirs = (np.asarray(Image.open(tmp_path / "out" / name)) for name in ("a.png", "b.png"))
    assert ours.shape == SIZE[::-1]
    assert np.mean(ours == theirs) > 0.995


def test_the_anomaly_score_hardly_moves(autoencoder_run, tmp_path):
    result, root = autoencoder_run
    reduced, full = both_ways(result.onnx, root / "data/test/red/1-0.png", tmp_path)
    assert reduced["anomaly_score"] == pytest.approx(full["anomaly_score"], rel=0.02)
