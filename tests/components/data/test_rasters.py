"""16-bit, float and multi-band images keep their information, from the file to the records and to `predict`."""

import json
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from writers import picture, put

from striate.components.data import images, pixel_range, records
from striate.components.data.dataset import read_examples
from striate.components.data.rasters import Raster
from striate.components.inference.model_file import ModelFile
from striate.components.preprocess import unreadable
from striate.configs.errors import InputError
from striate.pipeline import predict


def scene(number):
    """uint8, from black to white."""
    pixels = np.array(picture(number, (32, 24)))
    pixels[:4, :4], pixels[-4:, -4:] = 0, 255
    return pixels


def png(values):
    return lambda path: put(path.with_suffix(".png"), imagecodecs.png_encode(np.ascontiguousarray(values, np.uint16)))


def tiff(values, **options):
    return lambda path: tifffile.imwrite(put(path.with_suffix(".tif"), b""), values, **options)


def with_infrared(pixels):
    return np.dstack([pixels, 200 - pixels[..., 0] // 2])


def write(root, spell):
    for number in range(12):
        spell(scene(number))(root / "ab"[number % 2] / str(number))
    return root


def largest_error(data, shards, expected):
    numbers = {example.id: int(Path(example.path).stem) for example in read_examples(data)}
    return max(
        np.abs(
            np.asarray(images.decode(records.stored_views(entry, ["image"])[0]).image, int)
            - expected(numbers[entry.id])
        ).max()
        for split in ("train", "test")
        for entry in records.entries(shards, split)
    )


@pytest.mark.parametrize(
    ("spell", "channels", "settings"),
    [
        (lambda x: png(x[..., 0] * 16.06), [0], {}),
        (lambda x: png(x * 16.06), [0, 1, 2], {}),
        (lambda x: png(51200 + x[..., 0] * 4.0), [0], {}),
        (lambda x: tiff(np.float32(x / 255 - 0.5), photometric="rgb", compression="lzw"), [0, 1, 2], {}),
        (lambda x: tiff(np.int16(x[..., 0]) * 8 - 1024), [0], {}),
        (lambda x: tiff(with_infrared(x), photometric="rgb", extrasamples=["unassalpha"]), [0, 1, 2], {}),
        (lambda x: tiff(np.moveaxis(with_infrared(x), 2, 0), photometric="minisblack"), [0, 1, 2], {}),
        (
            lambda x: tiff(np.uint16(np.tile(x, 2)) * 16, photometric="minisblack", planarconfig="contig"),
            [2, 1, 0],
            {"bands": [6, 2, 1]},
        ),
    ],
)
def test_the_stored_image_is_the_8_bit_original(tmp_path, ingested, preprocessed, spell, channels, settings):
    data = ingested(write(tmp_path, spell), **settings)
    assert largest_error(data, preprocessed(data), lambda number: scene(number)[..., channels]) <= 1


def test_a_dark_image_stays_dark_and_one_on_another_scale_is_reported(tmp_path, ingested, preprocessed):
    write(tmp_path / "train", lambda x: png(x * 16.06))
    for number, gain in ((0, 4.015), (1, 0.5)):
        png(scene(number) * gain)(tmp_path / "test/a" / str(number))
    data = ingested(tmp_path, dedup="exact")
    shards = preprocessed(data)
    stored = [
        images.decode(records.stored_views(entry, ["image"])[0]).image for entry in records.entries(shards, "test")
    ]
    assert sorted(np.max(image) for image in stored) == [8, 64]
    assert [(x.kind, x.files) for x in unreadable.findings(data, shards)] == [
        ("low_contrast", [str(tmp_path / "test/a/1.png")])
    ]


@pytest.mark.parametrize(
    ("spell", "setting"),
    [
        (lambda x: tiff(np.tile(x, 2), photometric="minisblack", planarconfig="contig"), "data.bands"),
        (lambda x: tiff(np.float32(x[..., 0])) if x[9, 9, 0] % 2 else png(x), "data.pixel_range"),
    ],
)
def test_two_readings_stop_the_run_and_name_the_setting(tmp_path, ingested, spell, setting):
    with pytest.raises(InputError, match=setting):
        ingested(write(tmp_path, spell))


@given(st.integers(0, 999), st.sampled_from([None, -9999, 0, 65535, np.nan]), st.floats(50, 2000), st.booleans())
def test_fill_values_and_one_odd_image_do_not_flatten_the_range(seed, fill, span, has_odd_image):
    random, extents = np.random.default_rng(seed), []
    for number in range(100):
        values = random.uniform(30000, 30000 + span, (20, 20, 1)) * (1.5 if has_odd_image and not number else 1)
        if fill is not None and number % 3:
            values[: random.integers(1, 21)] = fill
        extents += filter(None, [pixel_range.extents(Raster(values), None)])
    (low, *_), (high, *_) = pixel_range.common_range(extents)
    assert low < 30000 + span / 100 and high > 30000 + span * 0.99 and high - low < 1.25 * span


def test_the_model_carries_its_range_to_predict(project, tmp_path):
    for path in Path("data").glob("*/*.png"):
        png(51200 + np.asarray(Image.open(path)) * 4.0)(tmp_path / "thermal" / path.relative_to("data"))
    result = project("data.path=thermal")
    pixels = json.loads(ModelFile(Path(result.onnx)).metadata["details"])["pixels"]
    assert (result.metrics["accuracy"], pixels["low"], pixels["high"]) == (1, [51200] * 3, [52224] * 3)
    for deep, plain in zip(predict(result.onnx, "thermal"), predict(result.onnx, "data"), strict=True):
        assert (deep["label"], deep["score"]) == (
            Path(deep["file"]).parent.name,
            pytest.approx(plain["score"], abs=0.01),
        )
