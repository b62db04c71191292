"""Writes one labelled set as each tool would, following the tools' own documentation."""

import csv
import io
import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 64, 48


class Item(NamedTuple):
    """Splits repeat each other's names."""

    split: str
    name: str
    objects: list[tuple[str, list[int]]]  # a class and a box; they do not overlap
    seed: int


def picture(seed, size=(WIDTH, HEIGHT)):
    return Image.fromarray(np.random.default_rng(seed).integers(30, 226, (6, 8, 3), np.uint8)).resize(size)


def put(path, content, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = Image.fromarray(content)
    if isinstance(content, Image.Image):
        content.save(path, **options)
    elif isinstance(content, bytes):
        Path(path).write_bytes(content)
    else:
        Path(path).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return Path(path)


def corners(box):
    left, top, right, bottom = box
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def classes_of(items):
    return sorted({name for item in items for name, _ in item.objects})


def by_split(items):
    return {split: [item for item in items if item.split == split] for split in {item.split for item in items}}


def put_images(root, items, pattern="images/{split}/{name}.png"):
    return {str(put(root / pattern.format(**item._asdict()), picture(item.seed))): item for item in items}


def coco(root, items):
    for number, (split, own) in enumerate(sorted(by_split(items).items())):
        ids = {name: 1 + (index + number) % 7 for index, name in enumerate(classes_of(items))}  # each file has its own
        annotations = [
            {"image_id": image, "category_id": ids[name], "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]]}
            | {"segmentation": [np.ravel(corners(box)).tolist()], "iscrowd": 0}
            for image, item in enumerate(own)
            for name, box in item.objects
        ]
        document = {
            "images": [
                {"id": image, "file_name": f"{item.name}.png", "width": WIDTH, "height": HEIGHT}
                for image, item in enumerate(own)
            ],
            "categories": [{"id": category, "name": name} for name, category in ids.items()],
            "annotations": [annotation | {"id": index} for index, annotation in enumerate(annotations)],
        }
        put(root / f"annotations/instances_{split}.json", document)
    return put_images(root, items)


def _yolo_labels(root, items, pattern):
    for item in items:
        lines = (
            [classes_of(items).index(name), *(np.array(corners(box)) / (WIDTH, HEIGHT)).ravel()]
            for name, box in item.objects
        )
        put(root / pattern.format(**item._asdict()), "".join(" ".join(map(str, line)) + "\n" for line in lines))


def yolo(root, items):
    _yolo_labels(root, items, "labels/{split}/{name}.txt")
    splits = "".join(f"{split}: images/{split}\n" for split in by_split(items))
    put(root / "data.yaml", f"{splits}names: {json.dumps(classes_of(items))}\n")
    return put_images(root, items)


def darknet(root, items):
    _yolo_labels(root, items, "obj_{split}_data/{name}.txt")
    put(root / "obj.names", "\n".join(classes_of(items)))
    for split, own in by_split(items).items():
        put(root / f"{split}.txt", "".join(f"data/obj_{split}_data/{item.name}.png\n" for item in own))
    return put_images(root, items, "obj_{split}_data/{name}.png")


def voc(root, items):
    for item in items:
        objects = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for name, (left, top, right, bottom) in item.objects
        )
        put(root / f"Annotations/{item.split}_{item.name}.xml", f"<annotation>{objects}</annotation>")
    for split, own in by_split(items).items():
        put(root / f"ImageSets/Main/{split}.txt", "".join(f"{split}_{item.name}\n" for item in own))
    return put_images(root, items, "JPEGImages/{split}_{name}.png")


def labelme(root, items):
    for item in items:
        document = {
            "flags": {name: name == item.objects[0][0] for name in classes_of(items)},
            "shapes": [{"label": name, "points": corners(box), "shape_type": "polygon"} for name, box in item.objects],
            "imagePath": f"{item.name}.png",
            "imageWidth": WIDTH,
            "imageHeight": HEIGHT,
        }
        put(root / item.split / f"{item.name}.json", document)
    return put_images(root, items, "{split}/{name}.png")


def cvat(root, items):
    listed = "".join(
        f'<image name="{item.name}.png" subset="{item.split}" width="{WIDTH}" height="{HEIGHT}">'
        f'<tag label="{item.objects[0][0]}"/>'
        + "".join(
            f'<polygon label="{name}" points="{";".join(f"{x},{y}" for x, y in corners(box))}"/>'
            for name, box in item.objects
        )
        + "</image>"
        for item in items
    )
    put(root / "annotations.xml", f"<annotations><version>1.1</version>{listed}</annotations>")
    return put_images(root, items)


def label_studio(root, items):
    for split, own in by_split(items).items():
        tasks = []
        for item in own:
            results = [
                {"id": str(number), "original_width": WIDTH, "original_height": HEIGHT}
                | {
                    "value": {
                        "points": (np.array(corners(box)) / (WIDTH, HEIGHT) * 100).tolist(),
                        "polygonlabels": [name],
                    }
                }
                for number, (name, box) in enumerate(item.objects)
            ]
            results.append({"value": {"choices": [item.objects[0][0]]}})
            image = f"/data/local-files/?d=exports/images/{split}/{item.name}.png"
            tasks.append({"data": {"image": image}, "annotations": [{"result": results}]})
        put(root / f"{split}.json", tasks)
    return put_images(root, items)


def masks(root, items):
    for item in items:
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for name, (left, top, right, bottom) in item.objects:
            mask[top:bottom, left:right] = 1 + classes_of(items).index(name)
        put(root / "masks" / item.split / f"{item.name}.png", mask)
    put(root / "classes.txt", "\n".join(["background", *classes_of(items)]))
    return put_images(root, items)


def folders(root, items):
    return {
        str(put(root / item.split / item.objects[0][0] / f"{item.name}.png", picture(item.seed))): item
        for item in items
    }


def table(root, items):
    written = put_images(root, items)
    csv.writer(text := io.StringIO()).writerows(
        [["path", "label", "split"]]
        + [
            ["C:\\old\\" + os.path.relpath(path, root), item.objects[0][0], item.split]
            for path, item in written.items()
        ]
    )
    put(root / "labels.csv", text.getvalue())
    return written


LAYOUTS = {
    "instances": [coco, yolo, darknet, voc, labelme, cvat, label_studio],
    "semantic": [masks, coco, labelme, cvat, label_studio],
    "classification": [folders, table, labelme, cvat, label_studio],
}
