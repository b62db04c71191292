"""Images with one mask file each: parallel folders, suffixed names, Pascal VOC or Cityscapes."""

import re
from pathlib import Path

from striate.components.core.files import is_image, some
from striate.components.data.dataset import Example
from striate.components.data.formats import pairing
from striate.components.data.formats.objects import voc
from striate.components.data.formats.place import Place
from striate.configs.errors import InputError

VOC_FOLDERS = ("SegmentationClass", "SegmentationObject")


def read(place: Place, unwanted: str) -> list[Example]:
    """`unwanted` matches the paths of masks that are for another task."""
    if place.is_file:
        return []
    root = place.root
    files = list(filter(is_image, place.files))
    masks = pairing.masks_among(files, root)
    images = [path for path in files if path not in masks]
    if place.split and not masks and (beside := pairing.counterparts(root, place.log)):
        masks = {path for folder in beside for path in place.below(folder) if is_image(path)}
        root = next(folder for folder in root.parents if beside[0].is_relative_to(folder))
    labels = [path for path in sorted(masks) if not re.search(unwanted, path.removeprefix(str(root)))]
    if any("_labelTrainIds." in path for path in labels):
        place.log.choose("Cityscapes' labelTrainIds are read, not its labelIds.")
        labels = [path for path in labels if "_labelIds." not in path]
    if not (pairs := pairing.pair(images, labels, place)):
        return []
    is_voc = any(Path(mask).parent.name.startswith(VOC_FOLDERS) for mask in pairs.values())
    images = list(pairs) if is_voc else pairing.in_labelled_folders(images, pairs, place.log)  # VOC masks only some
    if bare := [image for image in images if image not in pairs and not place.is_excluded(image)]:
        raise InputError(
            f"{some(bare)} {'has' if len(bare) == 1 else 'have'} no mask.",
            f"Add a mask with the same stem, such as {Path(pairs[next(iter(pairs))]).parent / Path(bare[0]).stem}.png, "
            "or exclude the image in data.corrections.",
        )
    pairing.report_spare(labels, pairs, place.log)
    place.log.choose("Each image's mask is found as {} is for {}.".format(*next(iter(pairs.items()))[::-1]))
    return [
        Example({"image": image, "mask": pairs[image]}, None, split, extra={"root": str(root)})
        for image, split in voc.splits_of(list(pairs), place, "Segmentation").items()
    ]
