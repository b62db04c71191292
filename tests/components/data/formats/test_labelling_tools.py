"""Every field that changes what a label means, with shapes whose place is worked out by hand."""

import base64
import itertools

import numpy as np
import pytest
import writers
from PIL import Image
from writers import Item, picture, put

from striate.components import tasks
from striate.components.data import images, segmentation
from striate.components.data.formats.place import Place
from striate.components.tasks.semantic import targets
from striate.configs.errors import InputError
from striate.configs.schema import Data

SIZE = (64, 48)
ELL = np.zeros((48, 64), bool)  # a shape that no swap of rows and columns leaves alone
ELL[10:14, 20:30] = ELL[10:20, 20:22] = True


def read(root, task="instances", **settings):
    put(root / "a.png", picture(0))
    place, reader = Place(root, Data(**settings)), tasks.reader_for(task)
    examples = reader.read(place)
    for example in examples:
        example.hashes["image"] = example.path
    return examples, reader.label(examples, place.data, place.log), place.log


def objects(root, **settings):
    return read(root, **settings)[0][0].target["objects"]


def cvat(root, shapes):
    put(
        root / "annotations.xml",
        f'<annotations><image name="a.png" width="64" height="48">{shapes}</image></annotations>',
    )
    return root


def labelme(root, *shapes):
    put(root / "a.json", {"shapes": shapes, "imagePath": "..\\old.png", "imageWidth": 64, "imageHeight": 48})
    return root


def label_studio(root, *values, others=()):
    results = [{"id": n, "original_width": 64, "original_height": 48, "value": value} for n, value in enumerate(values)]
    annotations = [{"result": results, "updated_at": "2026-02"}, *others]
    put(root / "export.json", [{"data": {"img": "/data/upload/3/0a1b2c3d-a.png"}, "annotations": annotations}])
    return root


def coco(root, annotations):
    listed = [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}]
    annotations = [{"id": n, "image_id": 1, "category_id": 1} | annotation for n, annotation in enumerate(annotations)]
    categories = [{"id": 1, "name": "leaf"}, {"id": 2, "name": "stem"}]
    put(root / "coco.json", {"images": listed, "categories": categories, "annotations": annotations})
    return root


def runs(flat):
    return [0] * int(flat[0]) + [len(list(run)) for _, run in itertools.groupby(flat)]


def brush(covered):
    """As Label Studio packs it, with one repeated value in each run."""
    bits = f"{4 * covered.size:032b}" + f"{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for value, run in itertools.groupby(covered.ravel().repeat(4)):
        bits += f"111{len(list(run)) - 1:016b}{255 * int(value):08b}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def test_a_painted_mask_is_the_same_from_every_tool(tmp_path):
    patch = ELL[10:20, 20:30]
    encoded = base64.b64encode(images.to_bytes(Image.fromarray(patch), "PNG")).decode()
    listed = ", ".join(map(str, runs(patch.ravel())))
    by_column = {"size": [48, 64], "counts": runs(ELL.ravel("F"))}
    for root in (
        cvat(tmp_path / "a", f'<mask label="leaf" rle="{listed}" left="20" top="10" width="10" height="10"/>'),
        labelme(
            tmp_path / "b", {"label": "leaf", "shape_type": "mask", "points": [[20, 10], [29, 19]], "mask": encoded}
        ),
        label_studio(tmp_path / "c", {"format": "rle", "rle": brush(ELL), "brushlabels": ["leaf"]}),
        coco(tmp_path / "d", [{"segmentation": by_column, "iscrowd": 1, "attributes": {"occluded": False}}]),
    ):
        (found,) = objects(root)
        assert (found["label"], found["box"], found["crowd"]) == ("leaf", [20, 10, 30, 20], False)
        assert np.array_equal(segmentation.to_mask(found["segmentation"], SIZE), ELL)


def test_a_class_that_is_all_crowds_is_reported_and_a_setting_makes_them_objects(tmp_path):
    crowd = {"segmentation": segmentation.from_mask(ELL), "iscrowd": 1}
    coco(tmp_path, [crowd, {"bbox": [1, 1, 5, 5], "category_id": 2}])
    examples, _, log = read(tmp_path)
    assert examples[0].target["objects"][0]["crowd"] and "data.crowds=objects" in log.findings[0].message
    assert not objects(tmp_path, crowds="objects")[0]["crowd"]


def test_a_turned_rectangle_gets_the_box_round_it(tmp_path):
    """20 wide and 10 high, turned clockwise by a right angle: about its centre, or in Label Studio its first corner."""
    turned = {"x": 50, "y": 25, "width": 31.25, "height": 1000 / 48, "rotation": 90, "rectanglelabels": ["leaf"]}
    boxes = [
        objects(cvat(tmp_path / "a", '<box label="leaf" xtl="20" ytl="20" xbr="40" ybr="30" rotation="90"/>')),
        objects(coco(tmp_path / "b", [{"bbox": [20, 20, 20, 10], "attributes": {"rotation": 90.0}}])),
        objects(label_studio(tmp_path / "c", turned)),
    ]
    np.testing.assert_allclose([x["box"] for (x,) in boxes], [[25, 15, 35, 35]] * 2 + [[22, 12, 32, 32]], atol=1e-3)


def test_circles_and_ellipses_are_outlines(tmp_path):
    for root in (
        cvat(tmp_path / "a", '<ellipse label="leaf" cx="32" cy="24" rx="12" ry="12"/>'),
        labelme(tmp_path / "b", {"label": "leaf", "shape_type": "circle", "points": [[32, 24], [32, 36]]}),
        label_studio(tmp_path / "c", {"x": 50, "y": 50, "radiusX": 18.75, "radiusY": 25, "ellipselabels": ["leaf"]}),
    ):
        (found,) = objects(root)
        assert found["box"] == [20, 12, 44, 36] and found["area"] == pytest.approx(np.pi * 144, rel=0.03)


def test_grouped_shapes_are_one_object_and_lines_are_reported(tmp_path):
    parts = ["1,1;9,1;9,9", "20,1;29,1;29,9"]
    shapes = "".join(f'<polygon label="leaf" points="{points}" group_id="4"/>' for points in parts)
    shapes += '<polyline label="leaf" points="1,1;5,5"/><box label="leaf" xtl="1" ytl="1" xbr="5" ybr="5">'
    examples, _, log = read(cvat(tmp_path, shapes + '<attribute name="is_crowd">true</attribute></box>'))
    assert [(x["box"], x["crowd"]) for x in examples[0].target["objects"]] == [
        ([1, 1, 29, 9], False),
        ([1, 1, 5, 5], True),
    ]
    assert "1 polyline" in log.findings[0].message


def test_a_segmenter_gets_labelmes_rectangles_filled_in_the_order_drawn(tmp_path):
    def rectangle(label, *points):
        return {"label": label, "shape_type": "rectangle", "points": points}

    drawn = [rectangle("hidden", [5, 5], [8, 8]), rectangle("leaf", [30, 30], [0, 0])]
    (example,), labels, _ = read(labelme(tmp_path, *drawn, rectangle("__ignore__", [40, 0], [50, 9])), "semantic")
    found = targets.class_map(example, None, SIZE, 1, labels)
    assert labels.classes == ["background", "hidden", "leaf"]
    assert (found[6, 6], found[40, 60], found[4, 45]) == (2, 0, targets.UNLABELLED)


def test_label_studios_skipped_and_older_annotations_are_not_labels(tmp_path):
    def box(label):
        return {"x": 25, "y": 25, "width": 50, "height": 50, "rectanglelabels": [label]}

    skipped = {"result": [{"value": box("skipped")}], "was_cancelled": True, "updated_at": "2026-03"}
    older = {"result": [{"value": box("older")}], "updated_at": "2026-01"}
    (found,) = objects(label_studio(tmp_path, box("leaf"), others=[skipped, older]))
    assert (found["label"], found["box"]) == ("leaf", [16, 12, 48, 36])


def test_label_studios_minimal_export_is_read_too(tmp_path):
    box = {"x": 25, "y": 25, "width": 50, "height": 50, "rectanglelabels": ["leaf"], "original_width": 64}
    task = {
        "image": "s3://bucket/a.png",
        "annotation_id": 1,
        "label": [box | {"original_height": 48}],
        "choice": "ripe",
    }
    put(tmp_path / "min.json", [task])
    assert objects(tmp_path)[0]["box"] == [16, 12, 48, 36]
    assert read(tmp_path, "classification")[0][0].target == "ripe"


def test_corners_in_a_coco_box_are_recognised_by_its_outline(tmp_path):
    square = {"bbox": [20, 15, 30, 20], "segmentation": [[20, 15, 30, 15, 30, 20, 20, 20]]}
    examples, _, log = read(coco(tmp_path, [square]))
    assert (examples[0].target["objects"][0]["box"], log.findings[0].kind) == ([20, 15, 30, 20], "box_format")


def test_sizes_in_a_voc_box_stop_the_run_until_a_setting_chooses(tmp_path):
    writers.voc(tmp_path, [Item("train", str(number), [("tag", [39, 29, 10, 8])], number) for number in range(4)])
    with pytest.raises(InputError, match=r"data\.box_format=xywh"):
        objects(tmp_path)
    assert objects(tmp_path, box_format="xywh")[0]["box"] == [40, 30, 50, 38]


def test_two_layouts_that_differ_stop_the_run_until_a_setting_chooses(tmp_path):
    items = [Item("train", str(number), [("old", [1, 1, 9, 9])], number) for number in range(3)]
    writers.coco(tmp_path, items), writers.yolo(tmp_path, items)
    assert read(tmp_path)[2].layouts == ["coco"]
    writers.yolo(tmp_path, [item._replace(objects=[("new", [1, 1, 9, 9])]) for item in items])
    with pytest.raises(InputError, match=r"data\.format=coco or data\.format=yolo"):
        read(tmp_path)
    assert read(tmp_path, format="yolo")[1].classes == ["new"]


def id_masks(root, *values):
    for number, (first, second) in enumerate(values):
        mask = np.zeros((48, 64), np.uint16)
        mask[5:15, 5:15], mask[30:40, 30:40] = first, second
        put(root / f"masks/{number}.png", mask), put(root / f"images/{number}.png", picture(number))
    return root


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        ([(26000, 24000), (7, 23)], {}, [["24", "26"], []]),  # the second shows only road and sky
        ([(998, 999), (1000, 1001)], {}, [["object"] * 2] * 2),  # ids that run on through a video
        ([(1, 255), (1, 2)], {}, [["object"], ["object"] * 2]),
        ([(255, 255)], {"mask_values": "class"}, [["object"] * 2]),
    ],
)
def test_what_an_instance_masks_values_mean_is_decided_from_all_masks(tmp_path, values, settings, expected):
    examples = read(id_masks(tmp_path, *values), **settings)[0]
    assert [[found["label"] for found in example.target["objects"]] for example in examples] == expected


def test_binary_masks_with_several_regions_stop_the_run(tmp_path):
    with pytest.raises(InputError, match=r"data\.mask_values=class"):
        read(id_masks(tmp_path, (255, 255)))
