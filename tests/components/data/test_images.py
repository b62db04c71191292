import contextlib
import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from striate.components.data import images
from striate.components.ingest import thumbnails

PATTERN = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8).repeat(16, 0).repeat(16, 1)


def saved(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_as_a_viewer_shows_it(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = saved(Image.fromarray(PATTERN), kind, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert np.array_equal(images.decode(data).image, expected)
    small = images.decode(data, lambda size: images.scale_size(size, 0.5))
    assert small.size == expected.size
    assert np.abs(np.asarray(small.image, int) - np.asarray(expected.reduce(2))).mean() < 15


def test_sixteen_bits_are_scaled_not_clipped():
    data = saved(Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)))
    assert np.asarray(images.decode(data).image)[0, :, 0].tolist() == [0, 100, 255]


def test_what_is_transparent_is_white():
    data = saved(Image.fromarray(np.array([[[9, 9, 9, 0], [9, 9, 9, 255]]], np.uint8)))
    assert np.asarray(images.decode(data).image)[0, :, 0].tolist() == [255, 9]


def test_a_huge_image_is_refused_from_its_header():
    with pytest.raises(images.UnreadableImage, match="pixels"):
        images.decode(b"P6 30000 30000 255 ")


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "GIF"]), st.floats(0, 0.9))
def test_a_file_cut_short_is_unreadable(kind, share):
    data = saved(Image.fromarray(PATTERN), kind)
    with pytest.raises(images.UnreadableImage):
        images.decode(data[: int(share * len(data))])


def test_training_reads_a_stored_image_as_serving_reads_the_original(real_data):
    unreadable = 0
    for path in sorted((real_data / "formats").glob("*suite/**/*.[jp][pn]g")):
        try:
            photo = images.read(path)
        except images.UnreadableImage:
            unreadable += 1
            continue
        if photo.is_verbatim or not photo.is_lossy:
            stored = tf.io.decode_jpeg(photo.encoded(), channels=3, dct_method="INTEGER_ACCURATE")
            assert np.abs(stored.numpy().astype(int) - np.asarray(photo.image)).max() <= 1, path
    assert unreadable == 17  # 12-bit and DNL JPEGs, which Pillow lacks


def test_real_photos_in_every_orientation_come_out_alike(real_data):
    paths = sorted((real_data / "formats" / "exif").glob("*.jpg"))
    small = np.stack([images.decode(path.read_bytes(), lambda size: images.within(size, 64)).image for path in paths])
    assert np.abs(small - small[1].astype(int)).mean((1, 2, 3)).max() < 4  # each has its own number drawn on it


def pixel_hash(path):
    return thumbnails.of_files({"file": str(path)}, None).pixel_hashes[0]


def test_the_pixel_hash_ignores_the_file_format_and_sees_every_bit(tmp_path):
    def hashed(image, name):
        image.save(tmp_path / name)
        return pixel_hash(tmp_path / name)

    values = np.random.default_rng(0).integers(0, 60000, (300, 20, 3), np.uint16)
    photo, deep = Image.fromarray((values >> 8).astype(np.uint8)), Image.fromarray(values[..., 0].copy())
    assert hashed(photo, "a.jpg") == hashed(Image.open(tmp_path / "a.jpg"), "b.bmp") != hashed(photo, "c.png")
    assert hashed(deep, "d.png") == hashed(deep, "e.tif") != hashed(Image.fromarray(values[..., 0] ^ 1), "f.png")


def test_every_kind_of_jpeg_has_the_hash_of_the_pixels_that_pillow_shows(real_data, tmp_path):
    paths = [*(real_data / "formats/jpegsuite").rglob("*.jpg"), *(real_data / "formats/exif").glob("*.jpg")]
    compared = 0
    for path in paths:
        with contextlib.suppress(OSError):
            ImageOps.exif_transpose(Image.open(path)).convert("RGB").save(tmp_path / "shown.bmp")
            assert pixel_hash(path) == pixel_hash(tmp_path / "shown.bmp"), path
            compared += 1
    assert compared > 100
