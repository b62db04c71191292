import numpy as np
import pytest
import tensorflow_datasets as tfds
from hypothesis import given
from hypothesis import strategies as st

from striate.components.data import colour, images, records
from striate.components.data.dataset import read_examples
from striate.components.preprocess import unreadable
from striate.configs.errors import InputError, StriateError


def contents(shards):
    return [records.payload(entry) for split in ("train", "val", "test") for entry in records.entries(shards, split)]


def test_tfds_opens_the_shards_and_beams_pca_equals_numpys(tmp_path, photos, ingested, preprocessed):
    data = ingested(photos(tmp_path, 15, suffix="jpg"))
    shards = preprocessed(data, shard_size=7)
    builder = tfds.builder_from_directory(shards.folder)
    stored = list(builder.as_dataset(split="train").as_numpy_iterator())
    names = builder.info.features["label"].names
    originals = list(read_examples(data, "train"))
    assert {row["id"].decode(): names[row["label"]] for row in stored} == {e.id: e.target for e in originals}
    pixels = np.concatenate([np.reshape(images.read(example.path).image, (-1, 3)) for example in originals]) / 255
    values, vectors = np.linalg.eigh(np.cov(pixels.T, bias=True))
    found = shards.result.colour
    np.testing.assert_allclose(found.mean, pixels.mean(0), atol=1e-12)
    np.testing.assert_allclose(found.eigenvalues, values[::-1], atol=1e-12)
    np.testing.assert_allclose(np.abs(found.eigenvectors @ vectors[:, ::-1]), np.eye(3), atol=1e-6)


@given(st.integers(0, 1000), st.integers(1, 299))
def test_moments_do_not_depend_on_how_pixels_are_divided(seed, cut):
    pixels = np.random.default_rng(seed).integers(0, 256, (300, 200, 3), np.uint8)
    assert colour.add(map(colour.moments_of, (pixels[:cut], pixels[cut:]))) == colour.moments_of(pixels)


def test_large_photos_are_stored_small(tmp_path, photos, ingested, preprocessed):
    shards = preprocessed(ingested(photos(tmp_path, 3, size=(400, 200), suffix="jpg")), image_size=28)
    assert images.decode(records.stored_views(records.entries(shards, "val")[0], ["image"])[0]).size == (64, 32)


def test_changed_data_rebuilds_few_shards_and_gives_the_same_records(tmp_path, photos, ingested, preprocessed):
    earlier = preprocessed(ingested(photos(tmp_path, 40)), shard_size=8)
    photos(tmp_path, 1, seed=1)
    (tmp_path / "red" / "0-0.png").unlink()
    data = ingested(tmp_path)
    updated, fresh = preprocessed(data, earlier=earlier, shard_size=8), preprocessed(data, shard_size=8)
    assert updated.result.reused_shards >= sum(map(len, earlier.result.shards.values())) - 4
    assert contents(updated) == contents(fresh)
    assert updated.result.colour == fresh.result.colour


def test_a_few_unreadable_images_are_listed_and_many_stop_the_run(tmp_path, photos, ingested, preprocessed):
    broken = photos(tmp_path, 14) / "red" / "cut.png"
    broken.write_bytes((tmp_path / "red" / "0-0.png").read_bytes()[:300])
    (tmp_path / "red" / "empty.jpg").touch()
    data = ingested(tmp_path)
    shards = preprocessed(data)
    assert sum(shards.result.examples.values()) == 42
    found = unreadable.findings(data, shards)
    assert [finding.files for finding in found] == [[str(broken)], [str(tmp_path / "red/empty.jpg")]]
    unreadable.require_few(found, shards.result.examples, 0.05)
    with pytest.raises(
        InputError, match=r"(?s)2 of 44.*cut\.png.*it is damaged.*empty\.jpg.*it is empty.*max_unreadable"
    ):
        unreadable.require_few(found, shards.result.examples, 0.01)


def test_a_file_edited_after_ingest_is_not_stored_under_its_old_id(tmp_path, photos, ingested, preprocessed):
    data = ingested(photos(tmp_path))
    (tmp_path / "red/0-0.png").write_bytes((tmp_path / "blue/0-0.png").read_bytes())
    with pytest.raises(StriateError, match="changed while"):
        preprocessed(data)
