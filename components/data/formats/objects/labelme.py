"""LabelMe: a JSON file for each image, with shapes and flags."""

import base64
import math
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from striate.components.data import images, segmentation
from striate.components.data.dataset import Example
from striate.components.data.formats import layouts, pairing
from striate.components.data.formats.objects import shapes
from striate.components.data.formats.place import Place
from striate.configs.errors import InputError

SPECIAL_LABELS = {"__ignore__": None, "_background_": "background"}


def read_objects(place: Place) -> list[Example]:
    examples = []
    unused: Counter[str] = Counter()
    for image, path in _paired(place).items():
        document = place.documents[path]
        try:
            size = (int(document.get("imageWidth") or 0), int(document.get("imageHeight") or 0))
            objects = []
            groups = []
            for number, drawn in enumerate(document["shapes"], 1):
                if not (shape := _shape(drawn, size)):
                    unused[drawn["shape_type"]] += 1
                    continue
                label = str.strip(drawn["label"])
                obj = {"id": number, "label": SPECIAL_LABELS.get(label, label), "layer": number}
                objects.append(obj | shape | {"crowd": shapes.is_crowd(drawn.get("flags") or {})})
                groups.append(drawn.get("group_id"))
            target = {"size": list(size), "objects": shapes.merge_groups(objects, groups, size)}
        except (*shapes.MALFORMED, images.UnreadableImage) as error:
            raise InputError(
                f"{path} is not LabelMe JSON ({type(error).__name__}: {error}).", "Save it again from LabelMe."
            ) from None
        examples.append(Example({"image": image}, target, place.split_of(image), extra={"source": str(path)}))
    shapes.report_unused(unused, place.path, place.log)
    return examples


def read_classes(place: Place) -> list[Example]:
    examples = [example for example in read_tags(place) if example.target]
    for example in examples:
        example.target = layouts.single_label(example.target, example.extra["source"])
    return examples


def read_tags(place: Place) -> list[Example]:
    examples = []
    for image, path in _paired(place).items():
        flags = place.documents[path].get("flags")
        chosen = {name.strip() for name, is_set in flags.items() if is_set} if isinstance(flags, dict) else set()
        if (tags := sorted(chosen.difference(SPECIAL_LABELS))) or "__ignore__" not in chosen:
            examples.append(Example({"image": image}, tags, place.split_of(image), extra={"source": str(path)}))
    return examples if any(example.target for example in examples) else []


def _paired(place: Place) -> dict[str, Path]:
    """LabelMe opens the file that has the image's stem. `imagePath` goes stale when both are renamed."""
    labels = [
        str(path) for path, document in place.documents.items() if isinstance(document, dict) and "shapes" in document
    ]
    if not labels:
        return {}
    _, pairs = pairing.pair_photos(place.below(place.root), labels, place.root, place)
    for image, label in list(pairs.items()):
        declared = _declared_image(label, place)
        if Path(declared).stem == Path(image).stem and declared != image and place.log.is_file(declared):
            pairs[declared] = pairs.pop(image)
    spare = sorted(set(labels) - set(pairs.values()))
    keeps_stems = 2 * len(spare) <= len(labels)
    for label in [] if keeps_stems else spare:
        if place.log.is_file(declared := _declared_image(label, place)) and declared not in pairs:
            pairs[declared] = label
    place.log.leave_out("no_image", "LabelMe files without an image", sorted(set(labels) - set(pairs.values())))
    return {image: Path(label) for image, label in pairs.items()}


def _declared_image(label: str, place: Place) -> str:
    written = str(place.documents[Path(label)].get("imagePath")).replace("\\", "/").replace("\0", "")
    return os.path.normpath(Path(label).parent / written)


def _shape(drawn: dict[str, Any], size: images.Size) -> shapes.Shape | None:
    kind = str(drawn.get("shape_type") or "polygon").strip().lower()
    points = np.array(drawn["points"], float).reshape(-1, 2)
    if kind == "rectangle":  # from whichever corner it was dragged
        box = [*points.min(0).tolist(), *points.max(0).tolist()]
        return {"box": box, "region": segmentation.rectangle(box)}
    if kind == "circle":
        centre, edge = points.tolist()
        return shapes.ellipse(centre, [math.dist(centre, edge)] * 2)
    if kind == "mask":
        mask = images.load_pixels(images.open_image(base64.b64decode(drawn["mask"]))).convert("L")
        return shapes.patch(np.asarray(mask), int(points[0, 0]), int(points[0, 1]), size)
    return shapes.polygon(points) if kind in ("polygon", "oriented_rectangle", "rotation") else None
