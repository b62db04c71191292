"""Label Studio's JSON and JSON-MIN exports. Predictions and skipped annotations are not labels."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np

from striate.components.core.files import is_image
from striate.components.data.dataset import Example
from striate.components.data.formats import layouts
from striate.components.data.formats.image_finder import ImageFinder
from striate.components.data.formats.objects import annotation_files, shapes
from striate.components.data.formats.place import Place
from striate.components.data.images import Size
from striate.configs.errors import InputError

Result = dict[str, Any]  # one region or choice: its `value`, and the image's `original_width` and `original_height`


def read_objects(place: Place) -> list[Example]:
    unused = Counter[str]()

    def target(results: list[Result], origin: str) -> dict[str, Any]:
        sized = next((result for result in results if result.get("original_width")), None)
        size = (int(sized["original_width"]), int(sized["original_height"])) if sized else None
        objects = {}
        for number, result in enumerate(results, 1):
            value = result.get("value", {})
            labels = next((names for key, names in value.items() if key.endswith("labels")), None)
            if labels is None:  # a choice or a relation; or a region, which comes again with its labels
                continue
            if len(labels) != 1:
                raise InputError(f"{origin} has a region with {len(labels)} labels.", "Give each region one.")
            if shape := _shape(value, size):
                objects[result.get("id", number)] = {"id": f"{number} of {origin}", "label": labels[0].strip(), **shape}
            else:
                unused[result.get("type", "points")] += 1
        return {"size": list(size) if size else "fractions", "objects": list(objects.values())}

    examples = _read(place, target)
    shapes.report_unused(unused, place.path, place.log)
    return examples


def read_classes(place: Place) -> list[Example]:
    return _read(place, lambda results, origin: layouts.single_label(_choices(results), origin))


def read_tags(place: Place) -> list[Example]:
    return _read(place, lambda results, _: _choices(results))


def _choices(results: list[Result]) -> list[str]:
    whole_image = [result["value"] for result in results if "value" in result and "original_width" not in result]
    return sorted(choice.strip() for value in whole_image for choice in value.get("choices", []))


def _read(place: Place, target_of: Callable[[list[Result], str], Any]) -> list[Example]:
    finder = ImageFinder(place)
    by_file = {}
    for path, tasks in place.documents.items():
        if not _is_export(tasks):
            continue
        split = place.split_of_annotations(path)
        names = []
        targets = []
        try:
            for name, results in _annotated(tasks, place, str(path)):
                names.append(name)
                targets.append(None if results is None else target_of(results, f"{path}: {name}"))
        except shapes.MALFORMED as error:
            raise InputError(
                f"{path} is not a Label Studio export of images ({type(error).__name__}: {error}).",
                "Export the project again as JSON.",
            ) from None
        if any(targets):
            pairs = list(zip(finder.find(names, path, [split] * len(names)), targets, strict=True))
            unlabelled = [image for image, target in pairs if target is None]
            place.log.leave_out("unlabelled", f"tasks of {path} that have no label", unlabelled)
            by_file[path] = [
                Example({"image": image}, target, split, extra={"source": str(path)})
                for image, target in pairs
                if target is not None
            ]
    return annotation_files.merge_files(by_file, place.log)


def _is_export(document: Any) -> bool:
    if not (isinstance(document, list) and document and isinstance(first := document[0], dict)):
        return False
    is_full = "data" in first and ("annotations" in first or "completions" in first)
    return is_full or any(isinstance(task, dict) and "annotation_id" in task for task in document)


def _annotated(tasks: list[dict[str, Any]], place: Place, source: str) -> Iterator[tuple[str, list[Result] | None]]:
    """Each image with its results, which are None if nobody has labelled it."""
    by_image: dict[str, list[dict[str, Any]]] = {}
    for task in tasks:
        annotations = task.get("annotations", task.get("completions")) if "data" in task else _from_minimal(task)
        finished = [annotation for annotation in annotations or [] if not annotation.get("was_cancelled")]
        by_image.setdefault(_image_of(task.get("data", task)), []).extend(finished)
    if repeated := sum(len(annotations) > 1 for annotations in by_image.values()):
        place.log.choose(
            f"{repeated} images of {source} were labelled twice; the ground truth, or the latest, is read."
        )
    for name, annotations in by_image.items():
        best = max(
            reversed(annotations),
            key=lambda one: (bool(one.get("ground_truth")), one.get("updated_at") or ""),
            default=None,
        )
        yield name, best["result"] if best else None


def _image_of(data: dict[str, Any]) -> str:
    texts = [value for value in data.values() if isinstance(value, str)]
    paths = [text for text in texts if is_image(text) or is_image(unquote(text.partition("?")[0]))]
    return str.strip(data["image"] if "image" in data or not paths else paths[0])


def _from_minimal(task: dict[str, Any]) -> list[dict[str, Any]]:
    """JSON-MIN has an entry for each annotation, with each control's values under its name."""
    regions = [one for value in task.values() if isinstance(value, list) for one in value if isinstance(one, dict)]
    results = [{"value": region, **{key: region[key] for key in region if "original_" in key}} for region in regions]
    if choice := next(
        (task[key] for key in ("choice", "label", "class") if isinstance(task.get(key), str | dict)), None
    ):
        results.append({"value": choice if isinstance(choice, dict) else {"choices": [choice]}})
    return [{"result": results, "updated_at": task.get("updated_at")}] if task.get("annotation_id") else []


def _shape(value: dict[str, Any], size: Size | None) -> shapes.Shape | None:
    """Coordinates are in percent. A rectangle rotates about its first corner, and an ellipse about its centre."""
    scale = np.divide(size or (1, 1), 100)
    degrees = float(value.get("rotation") or 0)
    if (degrees or "rle" in value) and not size:
        raise KeyError("original_width")
    if "rle" in value and size:
        return shapes.patch(_brush(value["rle"], size), 0, 0, size)
    if "points" in value:
        return shapes.polygon((np.array(value["points"], float) * scale).round(6))
    corner = scale * [value["x"], value["y"]]
    if "radiusX" in value:
        return shapes.ellipse(corner, [value["radiusX"], value["radiusY"]] * scale, degrees)
    if "height" not in value:  # a keypoint
        return None
    far_corner = corner + [value["width"], value["height"]] * scale
    return shapes.box(np.round([*corner, *far_corner], 6).tolist(), degrees, corner.tolist())


def _brush(packed: list[int], size: Size) -> np.ndarray:
    """The alpha channel of a run-length coded RGBA image.

    The bits are: the number of values (32), the bits in a value less 1 (5), and four widths of a run's length, each
    less 1 (4). Each run is then a flag for one repeated value, which width it uses (2), its length less 1, and values.
    """
    shapes.require_sane(size)
    bits = "".join(f"{byte:08b}" for byte in bytes(packed))
    position = 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int(bits[position - count : position], 2)

    if take(32) != 4 * size[0] * size[1]:
        raise ValueError("a brush mask has another size than its image")
    values = np.zeros(4 * size[0] * size[1], np.uint8)
    filled = 0
    value_bits = take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    while filled < len(values):
        repeats = take(1)
        length = take(length_bits[take(2)]) + 1
        values[filled : filled + length] = take(value_bits) if repeats else [take(value_bits) for _ in range(length)]
        filled += length
    return values[3::4].reshape(size[::-1]) > 127
