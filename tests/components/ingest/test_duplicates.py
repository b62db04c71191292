"""Only a proven copy is left out."""

import numpy as np
import pytest
from duplicates import EDITS, fixed_camera, trial
from PIL import Image, ImageDraw
from writers import picture, put

from striate.components.data import images
from striate.components.data.dataset import read_examples
from striate.components.ingest.duplicates import copy_proof

SCENE = picture(0, (160, 120))
KNOWN_FILTERS = EDITS.keys() - {"WebP", "another filter"}


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize(("noise", "shift"), [(1, 0), (3, 0), (3, 2)])
def test_a_fixed_camera_loses_no_image(noise, shift, suffix):
    assert trial(fixed_camera(SCENE, 48, noise, shift), suffix, planted=0) == (0, [])


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_copies_are_caught_among_a_fixed_cameras_shots(suffix):
    lost, fates = trial(fixed_camera(SCENE, 48, 4, 2), suffix, planted=len(EDITS))
    assert lost == 0 and {edit for edit, fate in fates if fate == "left out"} >= KNOWN_FILTERS


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_one_thin_scratch_makes_another_photo(kind):
    ImageDraw.Draw(scratched := SCENE.copy()).line((50, 50, 60, 56), "white")
    source = images.to_bytes(SCENE, "PNG")
    assert copy_proof.residual(source, images.to_bytes(SCENE, kind, 75), True) is not None
    assert copy_proof.residual(source, images.to_bytes(scratched, kind, 75), True) is None


@pytest.mark.parametrize(("folder", "count"), [("bottle", 292), ("magnetic_tile", 223)])
def test_real_inspection_sets_lose_no_image(real_data, ingested, folder, count):
    assert sum(ingested(real_data / folder, "autoencoder").result.examples.values()) == count


@pytest.mark.parametrize(("dedup", "kept"), [("copies", set()), ("exact", {"small"}), ("off", {"small", "same"})])
def test_dedup_limits_what_is_left_out(tmp_path, photos, ingested, dedup, kept):
    photos(tmp_path / "train")
    put(tmp_path / "test/red/held.png", SCENE), put(tmp_path / "train/red/same.bmp", SCENE)
    put(tmp_path / "train/red/small.jpg", SCENE.resize((80, 60)))
    paths = " ".join(example.path for example in read_examples(ingested(tmp_path, dedup=dedup)))
    assert {name for name in ("same", "small") if f"/{name}." in paths} == kept


def test_a_second_shot_is_reported_by_its_embedding_and_kept(real_data, tmp_path):
    from striate.pipeline import check

    for number, path in enumerate(sorted(real_data.glob("flowers/train/*/*.jpg"))[::12]):
        photo = Image.open(path)
        put(tmp_path / "data" / ("train" if number % 5 else "test") / "ab"[number % 2] / f"{number}.jpg", photo)
        if number in (0, 5, 10):
            moved = photo.rotate(3).crop(np.multiply(photo.size * 2, (0.08, 0.05, 0.97, 0.94)).tolist())
            put(tmp_path / f"data/train/a/again-{number}.jpg", moved.point(lambda level: 0.9 * level))
    result = check("autoencode", f"data.path={tmp_path / 'data'}", "data.image_size=160", f"workspace={tmp_path / 'w'}")
    pairs = [sorted(file.rpartition("/")[2] for file in x["files"]) for x in result["findings"] if x["score"]]
    assert sorted(pairs) == [[f"{number}.jpg", f"again-{number}.jpg"] for number in (0, 10, 5)]
    assert sum(result["examples"].values()) == 63 + 3
