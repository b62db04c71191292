"""Instance-id masks. How to interpret the values is inferred from all the masks together."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from striate.components.core import parallel
from striate.components.data import images, segmentation
from striate.components.data.dataset import Example
from striate.components.data.formats.masks import label_map, mask_files, mask_folders
from striate.components.data.formats.objects import voc
from striate.components.data.formats.place import Place
from striate.configs.errors import InputError

OTHER_MASKS = r"SegmentationClass|panoptic_|_(label(Train)?Ids|color)\."
MAX_OBJECTS = 5000
CLASS_STEP = 1000  # Cityscapes and MOTS number an object as class * 1000 + n
BORDERS = (255, 65535, mask_files.NO_DATA)


@dataclass(frozen=True)
class _Scan:
    size: images.Size
    masks: dict[int, segmentation.Segmentation]  # by value
    is_colour: bool
    classes: dict[int, int] | None  # by value, from VOC's class mask


def read(place: Place) -> list[Example]:
    if not (examples := mask_folders.read(place, OTHER_MASKS)):
        return []
    examples = [example for example in examples if not place.is_excluded(example.path)]
    for example in examples:
        mask = Path(example.files["mask"])
        beside = mask.parent.with_name("SegmentationClass") / mask.name
        example.files |= {"classes": str(beside)} if mask.parent.name == "SegmentationObject" else {}
    if not any(place.log.is_file(example.files["classes"]) for example in examples if "classes" in example.files):
        for example in examples:
            example.files.pop("classes", None)
    scans = list(parallel.parallel_map(_scan, examples))
    meaning, ignored = _meaning(examples, scans, place)
    object_classes = {value // CLASS_STEP for scan in scans for value in scan.masks if value >= CLASS_STEP}
    label_maps = label_map.of_masks(examples, place.data, place.log)
    for example, scan, known in zip(examples, scans, label_maps, strict=True):
        names = known.names if known else None
        objects = []
        for value, encoded_mask in scan.masks.items():
            obj = {"id": value, "segmentation": encoded_mask}
            if value in ignored:
                continue
            if scan.classes is not None:
                if scan.classes[value] != 255:  # VOC's border
                    objects.append(obj | {"label": _name(scan.classes[value], names or voc.CLASSES)})
            elif meaning == "class_and_id":
                # A class's own number marks a group of its objects. Road, sky and so on have no objects.
                if (index := value // CLASS_STEP or value) in object_classes:
                    objects.append(obj | {"label": _name(index, names or []), "crowd": value < CLASS_STEP})
            elif meaning == "class":
                label = _name(value, names) if names and value < len(names) else _only_name(names, example)
                objects += [obj | {"label": label, "segmentation": part} for part in _regions(encoded_mask, scan.size)]
            else:
                objects.append(obj | {"label": _only_name(names, example)})
        example.target = {"size": list(scan.size), "objects": objects}
        example.extra = {"source": example.files["mask"]}
    return examples


def _scan(example: Example) -> _Scan:
    mask = _mask(example.files["mask"])
    values = mask_files.distinct(mask.values)
    if len(values) > MAX_OBJECTS or mask_files.is_blurred(mask, values):
        raise InputError(f"{example.files['mask']} is blurred, so its values are not object ids.", mask_files.BLUR_CURE)
    class_mask = _mask(example.files["classes"]) if "classes" in example.files else None
    by_value = {}
    classes = {}
    for value in filter(None, values.tolist()):
        binary_mask = mask.values == value
        by_value[value] = segmentation.from_mask(binary_mask)
        if class_mask:
            code = int(np.median(class_mask.values[binary_mask]))
            classes[value] = voc.INDEX_BY_COLOUR.get(code, code) if class_mask.is_colour else code
    return _Scan(mask.values.shape[::-1], by_value, mask.is_colour, classes if class_mask else None)


def _mask(path: str) -> mask_files.MaskFile:
    try:
        return mask_files.read(path)
    except images.UnreadableImage as error:
        raise InputError(
            f"{path} is unreadable: {error}.", "Export the mask again, or exclude its image in data.corrections."
        ) from None


def _meaning(examples: list[Example], scans: list[_Scan], place: Place) -> tuple[str, set[int]]:
    """The value encoding, as `data.mask_values` names it, and the values that mark object borders."""
    values = {value for scan in scans for value in scan.masks}
    is_colour = any(scan.is_colour for scan in scans)
    ids = values - set(BORDERS)
    ignored = {border for border in values - ids if ids and not is_colour and not ids & set(range(border - 64, border))}
    if ids and min(ids) > 8:  # spread over the greys, as in 85, 170 and 255
        ignored.discard(255)
    if ignored:
        place.log.choose(f"The mask value {min(ignored)} is a border, not an object.")
    if place.data.mask_values or scans[0].classes is not None:
        return place.data.mask_values or "id", ignored
    numbers = defaultdict(list)
    for value in ids:
        numbers[value // CLASS_STEP].append(value % CLASS_STEP)
    numbers.pop(0, None)
    is_from_the_start = all(min(own) <= 1 and max(own) < CLASS_STEP / 2 for own in numbers.values())
    if numbers and is_from_the_start and CLASS_STEP - 1 not in ids and not is_colour:
        place.log.choose("Mask values are class * 1000 + n. If each is only an object's id, add data.mask_values=id.")
        return "class_and_id", ignored
    if len(values - ignored) == 1:
        for example, scan in zip(examples, scans, strict=True):
            if any(len(_regions(scan.masks[value], scan.size)) > 1 for value in scan.masks.keys() - ignored):
                raise InputError(
                    f"The masks have one value, and in {example.files['mask']} it covers several separate regions.",
                    "If each region is an object, add data.mask_values=class. If they are one, data.mask_values=id.",
                )
    place.log.choose("Each value of a mask is one object. If values are classes, add data.mask_values=class.")
    return "id", ignored


def _regions(shape: segmentation.Segmentation, size: images.Size) -> list[segmentation.Segmentation]:
    """The connected components of a segmentation."""
    from scipy import ndimage

    numbered, count = ndimage.label(segmentation.to_mask(shape, size), np.ones((3, 3)))
    return [segmentation.from_mask(numbered == number) for number in range(1, min(count, MAX_OBJECTS) + 1)]


def _only_name(names: list[str] | None, example: Example) -> str:
    """The name of the single foreground class. `names` may also list the background."""
    if names and len(names) > 2:
        raise InputError(
            f"There are {len(names)} class names, but the ids in {example.files['mask']} do not say which is whose.",
            "If the values are classes, add data.mask_values=class. If there is one class, name it with data.classes.",
        )
    return names[-1] if names else "object"


def _name(index: int, names: list[str]) -> str:
    return names[index] if index < len(names) else str(index)
