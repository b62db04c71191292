"""Detectors that train on tiles and predict in them."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from striate.components.data import images
from striate.components.inference.model_file import ModelFile
from striate.components.tasks.instances import InstancesLabels
from striate.components.tasks.instances.encoding import encode_records
from striate.models.mask_rcnn.tiles import Tiles
from striate.pipeline import run

SIDE = 64
SIZES = st.tuples(st.integers(16, 300), st.integers(16, 300))


@given(SIZES)
def test_tiles_are_the_images_own_pixels_and_cover_it_with_overlap(size):
    pixels = np.random.default_rng(0).random((2, *size, 3), np.float32) + 1
    tiles = Tiles(tf.constant(size), SIDE)
    cut = tiles.cut(tf.constant(pixels)).numpy().reshape(2, -1, SIDE, SIDE, 3)
    covered = np.zeros(size, bool)
    for number, (top, left) in enumerate(tiles.corners.numpy().astype(int)):
        part = pixels[:, top : top + SIDE, left : left + SIDE]
        np.testing.assert_array_equal(cut[:, number, : part.shape[1], : part.shape[2]], part)
        covered[top : top + SIDE, left : left + SIDE] = True
    assert covered.all()
    assert all(np.all(np.diff(starts) <= 48) for starts in tiles.starts)


@given(SIZES, st.tuples(st.floats(0, 1), st.floats(0, 1)))
def test_an_object_as_large_as_the_overlap_is_kept_from_a_tile_that_holds_it_whole(size, place):
    corner = np.multiply(place, np.subtract(size, 16))
    box = np.concatenate([corner, corner + 16]).astype(np.float32)
    tiles = Tiles(tf.constant(size), SIDE)
    seen = (box - np.tile(tiles.corners, 2)).clip(0, SIDE)  # as each tile would report it
    is_seen = (seen[:, 2:] > seen[:, :2]).all(1).astype(np.float32)
    boxes, scores = tiles.merge(tf.constant(seen[:, None]), tf.constant(is_seen[:, None, None]))
    kept = boxes.numpy()[0][scores.numpy()[0, :, 0] > 0]
    assert np.abs(kept - box).max(1).min() < 1e-3
    assert np.prod(kept[:, 2:] - kept[:, :2], 1).min() > 0.5 * 16**2  # so that NMS takes any other for the same object
    within, tile = tiles.locate(tf.constant(box[None]), tf.constant([0]))
    np.testing.assert_allclose(within[0] + np.tile(tiles.corners[tile[0]], 2), box, atol=0.51)


def test_a_large_image_is_stored_as_the_tiles_with_objects_and_about_as_many_without():
    pixels = np.zeros((640, 1280, 3), np.uint8)
    pixels[300:340, 500:520] = 255
    square = {"label": "thing", "box": [500, 300, 520, 340], "crowd": False, "segmentation": None}
    labels = InstancesLabels(["thing"], has_masks=False, tile_size=SIDE)
    stored = encode_records([square], images.to_bytes(Image.fromarray(pixels), "PNG"), labels, image_size=640)
    with_object = [record for record in stored if record.summary["classes"]]
    assert 1 <= len(with_object) <= 4 and len(stored) == 2 * len(with_object) + 1
    for record in with_object:
        rows, columns = np.nonzero(np.asarray(record.photo.image)[..., 0] > 127)
        expected = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
        np.testing.assert_allclose(np.multiply(record.values["boxes"], SIDE), expected, atol=0.01)


@pytest.mark.slow
def test_a_tiled_detector_finds_each_object_of_a_mosaic_once(scenes, tmp_path):
    settings = ["model.backbone=lenet5", "model.weights=none", "data.image_size=768", "model.tile_size=160"]
    result = run("instances", f"data.path={scenes}", f"workspace={tmp_path}", *settings, "train.steps=400")
    coco = json.loads((scenes / "scenes.json").read_text())
    mosaic = np.vstack([np.hstack([Image.open(scenes / f"{3 * row + n}.png") for n in range(3)]) for row in range(3)])
    outputs = ModelFile(Path(result.onnx)).run(mosaic[None])
    found = outputs["boxes"][0][outputs["scores"][0] > 0.3].reshape(-1, 2, 2).mean(1)
    centres = np.array(
        [
            np.reshape(obj["segmentation"], (-1, 2)).mean(0) + np.multiply(divmod(obj["image_id"], 3)[::-1], (192, 128))
            for obj in coco["annotations"]
            if obj["image_id"] < 9
        ]
    )
    distances = np.linalg.norm(found[:, None] - centres, axis=2)
    assert np.mean(distances.min(0) < 12) > 0.9
    assert np.mean(distances.min(1) < 12) > 0.9
    assert len(found) < 1.5 * len(centres)
