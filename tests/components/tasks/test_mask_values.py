"""What a segmenter's mask values mean is decided once, from all the masks."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from writers import picture, put

from striate.components.data.dataset import read_examples
from striate.components.tasks.semantic import targets


def stripes(*values, dtype=np.uint8):
    return np.array(values, dtype).repeat(48 // len(values), 0)[:, None].repeat(64, 1)


def write(root, mask, split="train", name="{}.png", count=4):
    for number in range(count):
        put(root / f"images/{split}/{number}.png", picture([number, len(split)]))
        put(root / f"masks/{split}/{name.format(number)}", mask)


def names_down(data, split="train"):
    """The classes that a mask of the split shows, from top to bottom."""
    labels, example = data.result.labels, next(read_examples(data, split))
    indexes = targets.class_map(example, Path(example.files["mask"]).read_bytes(), (64, 48), 1, labels)[:, 0]
    return [None if index == targets.UNLABELLED else labels.classes[index] for index in dict.fromkeys(indexes)]


@pytest.mark.parametrize("blank", [0, 6])
@pytest.mark.parametrize(("scale", "kind"), [(4, Image.Resampling.BICUBIC), (2, Image.Resampling.BOX)])
def test_smoothly_resized_black_and_white_masks_are_cut_at_mid_grey(tmp_path, ingested, blank, scale, kind):
    large = Image.new("L", (64 * scale, 48 * scale))
    ImageDraw.Draw(large).ellipse([scale * value for value in (12, 8, 52, 40)], 255)
    write(tmp_path, large.resize((64, 48), kind), count=10)
    write(tmp_path, stripes(0), count=blank)
    data = ingested(tmp_path, "semantic")
    assert data.result.labels.classes == ["background", "foreground"]
    assert sum(len(example.target) == 2 for example in read_examples(data)) == 10 - blank
    assert data.result.findings[0].kind == "blurred_mask"


@pytest.mark.parametrize("is_prepared", [False, True])
def test_cityscapes_is_read_by_its_train_ids_and_its_void_test_masks_are_not_scored(tmp_path, ingested, is_prepared):
    for split, ids, train_ids in (("train", (23, 7, 26, 1), (10, 0, 13, 255)), ("test", (0, 1, 3), (255,))):
        write(tmp_path, stripes(*ids), split, "{}_gtFine_labelIds.png", 8)
        if is_prepared:
            write(tmp_path, stripes(*train_ids), split, "{}_gtFine_labelTrainIds.png", 8)
    data = ingested(tmp_path, "semantic")
    assert names_down(data, "test") == (["10", "0", "13", None] if is_prepared else ["23", "7", "26", "1"])
    assert sum(data.result.examples.values()) == len(data.result.findings[0].files) == 8


@pytest.mark.parametrize(
    ("values", "classes", "expected"),
    [
        ((0, 1, 2, 3), ["wall", "floor", "door"], [None, "wall", "floor", "door"]),
        ((0, 1, 2), ["wall", "floor", "door"], [None, "wall", "floor"]),
        ((0, 1, 2), ["unlabelled", "wall", "floor"], [None, "wall", "floor"]),
    ],
)
def test_names_count_from_one_when_zero_is_ignored_and_has_none(tmp_path, ingested, values, classes, expected):
    write(tmp_path, stripes(*values))
    assert names_down(ingested(tmp_path, "semantic", ignore_label=0, classes=classes)) == expected


def test_each_split_keeps_the_names_of_its_own_label_file(tmp_path, ingested):
    for split, names in (("train", "sky\nsea\nboat"), ("test", "sky\nboat\nsea")):
        write(tmp_path, stripes(0, 1, 2), split)
        put(tmp_path / "masks" / split / "classes.txt", names)
    data = ingested(tmp_path, "semantic")
    assert (names_down(data), names_down(data, "test")) == (["sky", "sea", "boat"], ["sky", "boat", "sea"])


@pytest.mark.parametrize(("dtype", "no_data"), [(np.int64, -1), (np.int8, -1), (np.float32, np.nan)])
def test_no_data_in_a_mask_is_not_the_background(tmp_path, ingested, dtype, no_data):
    write(tmp_path, b"", name="{}.tif")
    for path in tmp_path.glob("masks/*/*"):
        tifffile.imwrite(path, stripes(0, no_data, 1, dtype=dtype))
    assert names_down(ingested(tmp_path, "semantic")) == ["0", None, "1"]


def test_classes_and_colours_are_merged_renamed_and_ignored(tmp_path, ingested):
    colours = {"road": "#804080", "lane": "#ffffff", "car": "#0000ff"}
    write(tmp_path, np.uint8([[128, 64, 128], [255, 255, 255], [0, 0, 255], [9, 9, 1]])[stripes(0, 1, 2, 3)])
    data = ingested(tmp_path, "semantic", classes=colours, rename={"lane": "road", "car": None, "#090901": "dirt"})
    assert (data.result.labels.classes, names_down(data)) == (["road", "dirt"], ["road", None, "dirt"])
