"""Images with one mask file each: parallel folders, suffixed names, or Pascal VOC."""

import re
from pathlib import Path

from striate.components.dataset import Example, Finding
from striate.components.files import is_image, some, walk
from striate.components.formats import pairing, voc
from striate.configs.errors import InputError


def read(place: Path, findings: list[Finding], unwanted: str, is_split: bool = False) -> list[Example]:
    """Empty if there are no masks. `unwanted` matches the paths of masks that are for another task."""
    if examples := _read(place, walk(place), place, findings, unwanted):
        return examples
    # A split named outright, such as `train` or `images/train`, has its masks beside it.
    for root in place.parents[:2] if is_split else ():
        beside = [
            folder for folder in root.iterdir() if folder.is_dir() and pairing.LABEL_FOLDER.fullmatch(folder.name)
        ]
        files = sorted({path for folder in (place, *beside) for path in walk(folder)}) if beside else []
        if files and (examples := _read(root, files, place, findings, unwanted)):
            return examples
    return []


def _read(root: Path, files: list[str], place: Path, findings: list[Finding], unwanted: str) -> list[Example]:
    images = voc.photos_among(files, root)
    photos = set(images)
    masks = [
        path
        for path in filter(is_image, files)
        if path not in photos and not re.search(unwanted, path.removeprefix(str(root)))
    ]
    pairs = {
        image: mask for image, mask in pairing.pair(images, masks, root).items() if Path(image).is_relative_to(place)
    }
    if not pairs:
        return []
    is_voc = any(
        Path(mask).parent.name.startswith(("SegmentationClass", "SegmentationObject")) for mask in pairs.values()
    )
    images = [image for image in images if Path(image).is_relative_to(place)]
    images = (
        list(pairs) if is_voc else pairing.in_labelled_folders(images, pairs, findings)
    )  # VOC masks only some images
    if bare := [image for image in images if image not in pairs]:
        raise InputError(
            f"{some(bare)} {'has' if len(bare) == 1 else 'have'} no mask.",
            f"Add a mask with the same stem, such as {Path(pairs[next(iter(pairs))]).parent / Path(bare[0]).stem}.png, "
            "or remove the image.",
        )
    pairing.report_spare(masks if root == place else [], pairs, findings)
    listed = voc.listed_splits(files, "Segmentation")
    return [
        Example(
            {"image": image, "mask": pairs[image]}, None, voc.split_of(image, root, listed), extra={"root": str(root)}
        )
        for image in images
    ]
