import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as rle

from striate.components.data import segmentation
from striate.components.data.formats.place import Place
from striate.components.tasks.instances.data import InstancesReader
from striate.configs.errors import InputError
from striate.configs.schema import Data

BOX, SQUARE = [10, 5, 30, 25], [[10, 5, 30, 5, 30, 25, 10, 25]]
COVERED = np.zeros((40, 60), np.uint8)
COVERED[5:25, 10:30] = 1


def loaded(place):
    place = Place(place)
    examples = InstancesReader().read(place)
    labels = InstancesReader().label(examples, Data(), place.log)
    return examples, labels, " ".join(finding.message for finding in place.log.findings)


def photo(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (60, 40)).save(path, **options)


def document(image=(), **annotation):
    sound = {"id": 0, "image_id": 9, "category_id": 70, "bbox": [10, 5, 20, 20], "segmentation": SQUARE}
    return {
        "images": [{"id": 9, "file_name": "D:\\shots\\a.jpg", "width": 60, "height": 40, **dict(image)}],
        "categories": [{"id": 0, "name": "unused"}, {"id": 70, "name": "cat"}],
        "annotations": [sound, sound | {"id": 41} | annotation],
    }


def coco(root, tree, **options):
    photo(root / "images" / "a.jpg", **options)
    (root / "labels.json").write_text(json.dumps(tree))
    examples, labels, notes = loaded(root)
    return examples[0].target["objects"], labels, notes


@pytest.mark.parametrize(
    "outline",
    [
        SQUARE,
        {"size": [40, 60], "counts": rle.encode(np.asfortranarray(COVERED))["counts"].decode()},
        {"size": [40, 60], "counts": [405, *[20] * 39, 1215]},
    ],
)
def test_every_spelling_of_an_outline_gives_the_same_mask(tmp_path, outline):
    objects, labels, notes = coco(tmp_path, document(segmentation=outline, bbox=None))
    assert np.array_equal(segmentation.to_mask(objects[1]["segmentation"], (60, 40)), COVERED)
    assert (objects[1]["box"], labels.classes, labels.display, notes) == (BOX, ["cat"], {"category_ids": [70]}, "")


@pytest.mark.parametrize(
    ("tree", "expected", "note"),
    [
        (
            document(segmentation=[[1, 1, 2, 2], *SQUARE]),
            {"segmentation": SQUARE, "crowd": False},
            "polygon of annotation 41",
        ),
        (document(segmentation=[[1, 1, 2, 2]]), {"segmentation": None, "crowd": True}, "annotation 41 has no outline"),
        (document(bbox=[100, 100, 5, 5]), {"box": BOX}, "box of annotation 41 is empty or outside"),
        (document(bbox=[10, 5, 90, 20]), {"box": [10, 5, 60, 25]}, "annotation 41 passes the image's edge"),
        (document(bbox=[100, 100, 5, 5], segmentation=[]), {"box": BOX}, "left out annotation 41"),
        (document({"width": 120, "height": 80}), {"box": [5, 2.5, 15, 12.5]}, "scaled annotations 0, 41"),
    ],
)
def test_a_fault_with_one_reading_is_repaired_and_reported(tmp_path, tree, expected, note):
    objects, _, notes = coco(tmp_path, tree)
    assert {key: objects[-1][key] for key in expected} == expected
    assert note in notes


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (document(category_id=5), "annotation 41 has the category id 5"),
        (document({"width": 50, "height": 50}), "labelled as 50 x 50 but is 60 x 40, so annotations 0, 41"),
        (document(segmentation={"size": [40, 60], "counts": [9999]}), "annotation 41 is malformed"),
        (document({"file_name": "b.jpg"}), "data.images"),
    ],
)
def test_a_fault_without_one_is_refused_by_id(tmp_path, tree, message):
    with pytest.raises(InputError, match=message):
        coco(tmp_path, tree)


@pytest.mark.parametrize(("orientation", "turn"), [(5, np.transpose), (6, lambda x: np.rot90(x, -1)), (8, np.rot90)])
def test_labels_drawn_on_the_stored_pixels_turn_with_the_photo(tmp_path, orientation, turn):
    exif = Image.Exif()
    exif[274] = orientation
    objects, _, _ = coco(tmp_path, document(segmentation=segmentation.from_mask(COVERED)), exif=exif)
    for found in objects:
        assert np.array_equal(segmentation.to_mask(found["segmentation"], (40, 60)), turn(COVERED))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    st.sampled_from(["id", "image_id", "category_id", "bbox", "segmentation", "iscrowd", "area", "width", "file_name"]),
    st.recursive(
        st.none() | st.floats() | st.integers(-5, 70) | st.text("a0/.", max_size=4),
        lambda inner: (
            st.lists(inner, max_size=8) | st.fixed_dictionaries({"size": inner | st.just([40, 60]), "counts": inner})
        ),
    ),
)
def test_a_mutated_annotation_gives_a_result_or_a_message(tmp_path, key, value):
    tree = document({key: value}) if key in ("width", "file_name") else document(**{key: value})
    try:
        objects, _, _ = coco(tmp_path, tree)
    except InputError as error:
        assert "labels.json" in str(error)
    else:
        assert np.isfinite([found["box"] for found in objects]).all()


def test_yolo_boxes_and_polygons(tmp_path):
    for name, line in (
        ("train", f"1 {1 / 3} 0.375 {1 / 3} 0.5\r\n\r\n"),
        ("valid", f"0 {1 / 6} 0.125 0.5 0.125 0.5 0.625"),
    ):
        photo(tmp_path / name / "images" / "a.jpg"), photo(tmp_path / name / "images" / "empty.jpg")
        (tmp_path / name / "labels").mkdir()
        (tmp_path / name / "labels" / "a.txt").write_text(line)
    (tmp_path / "data.yaml").write_text("train: ../train/images\nval: ../valid/images\nnames: [no, 007]")
    for place in (tmp_path, tmp_path / "data.yaml"):
        found = [(e.split, [(o["label"], o["box"]) for o in e.target["objects"]]) for e in loaded(place)[0]]
        assert found == [("train", [("007", BOX)]), ("train", []), ("val", [("no", BOX)]), ("val", [])]


def test_voc_boxes_count_from_one_and_train_no_mask_head(tmp_path):
    photo(tmp_path / "JPEGImages" / "a.jpg")
    box = "<bndbox><xmin>11</xmin><ymin>6</ymin><xmax>30</xmax><ymax>25</ymax></bndbox>"
    (tmp_path / "Annotations").mkdir()
    objects = "".join(f"<object><name>cat</name><difficult>{flag}</difficult>{box}</object>" for flag in (0, 1))
    (tmp_path / "Annotations" / "a.xml").write_text(f"<annotation>{objects}</annotation>")
    examples, labels, _ = loaded(tmp_path)
    assert [(found["box"], found["crowd"]) for found in examples[0].target["objects"]] == [(BOX, False), (BOX, True)]
    assert labels.encoding == {"has_masks": False, "tile_size": 0}


def test_each_value_of_an_instance_mask_is_an_object(tmp_path):
    photo(tmp_path / "PNGImages" / "a.png")
    (tmp_path / "PedMasks").mkdir()
    Image.fromarray(COVERED + 2 * np.roll(COVERED, 25, 1)).save(tmp_path / "PedMasks" / "a_mask.png")
    examples, labels, _ = loaded(tmp_path)
    assert ([found["box"] for found in examples[0].target["objects"]], labels.classes) == (
        [BOX, [35, 5, 55, 25]],
        ["object"],
    )
