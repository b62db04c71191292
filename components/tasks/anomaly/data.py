"""Good images to learn from, and any defects to test on, with their masks."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from striate.components.core.files import some
from striate.components.data import images, records
from striate.components.data.dataset import Example, Finding
from striate.components.data.formats import pairing
from striate.components.data.formats.masks import mask_files
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.records import RecordData
from striate.components.report import drawing
from striate.components.tasks.anomaly import NORMAL, AnomalyLabels, synthetic
from striate.components.tasks.anomaly.folders import NORMAL_FOLDER, FolderReader, listed
from striate.components.tasks.anomaly.prediction import decode, network_size
from striate.configs.errors import InputError
from striate.configs.schema import Data

MIN_TRAINING_IMAGES = 3  # the threshold comes from their scores against one another
BRIGHT = 0x808080  # the highest bit of each channel


class AnomalyReader(FolderReader):
    features: ClassVar = {"is_normal": records.INTEGERS}

    def write_files(self, data: Data, folder: Path) -> list[Finding]:
        return synthetic.write(folder)

    def recognises(self, place: Place) -> bool:
        """Only good images to train on; or good ones beside others, and masks of only those others."""
        if place.is_file or place.with_suffix(".csv", ".tsv"):
            return False
        examples = listed(place)
        trained = {example.target for example in examples if example.split in (None, "train")}
        if trained == {""}:  # a flat folder, such as good_parts
            return any(map(NORMAL_FOLDER.fullmatch, [place.path.name, *re.split(r"[_ -]", place.path.name)]))
        if not (good := set(filter(NORMAL_FOLDER.fullmatch, trained))):
            return False
        masks = examples[0].extra["spare"]
        return good == trained or (bool(masks) and len(masks) <= sum(x.target not in good for x in examples))

    def read(self, place: Place) -> list[Example]:
        examples = super().read(place)
        masks = [path for example in examples for path in (example.extra or {}).get("spare", ())]
        if place.split and not masks:  # MVTec AD keeps them beside the test folder
            masks = place.log.walk(beside) if place.log.is_dir(beside := place.path.parent / "ground_truth") else []
        _add_masks(examples, masks, place)
        return examples

    def label(self, examples: list[Example], data: Data, log: ReadLog) -> AnomalyLabels:
        labels = super().label(examples, data, log)
        for example in examples:
            if example.target == NORMAL:
                example.files.pop("mask", None)
        bare = [example.path for example in examples if example.target != NORMAL and "mask" not in example.files]
        if bare and any("mask" in example.files for example in examples):
            log.report(
                "no_mask", f"{len(bare)} defects have no mask, so pixel_auroc leaves them out: {some(bare)}.", bare
            )
        return labels

    def require_enough(self, examples: list[Example], labels: AnomalyLabels, data: Data) -> None:
        super().require_enough(examples, labels, data)
        if (count := len({x.pixel_hash for x in examples if x.split == "train"})) < MIN_TRAINING_IMAGES:
            raise InputError(
                f"{data.path or data.train} leaves {count} to learn from, once good images are held out to test on.",
                "Add good images: at the very least five.",
            )

    def encode(
        self, example: Example, contents: dict[str, bytes], labels: AnomalyLabels, image_size: int
    ) -> list[RecordData]:
        """Without loss, and as `predict` would decode it. Any difference would look like a defect."""
        photo = decode(contents["image"], image_size, labels.pixels)
        if "mask" in contents:
            defect_mask(contents["mask"], photo, example.files)  # a wrong one is to stop the run before it trains
        size = network_size(photo.image.size, image_size)
        if size[0] < photo.image.width:
            photo = replace(photo, image=photo.image.resize(size, Image.Resampling.BILINEAR), is_verbatim=False)
        return [RecordData(replace(photo, is_lossy=False), {"is_normal": [int(example.target == NORMAL)]}, None)]

    def draw(
        self, example: Example, photo: images.Photo, labels: AnomalyLabels
    ) -> tuple[Image.Image, Image.Image | None]:
        if "mask" not in example.files:
            return photo.image, None
        mask = defect_mask(images.contents(example.files["mask"]), photo, example.files)
        colours = [(0, 0, 0), (255, 40, 40)]
        return drawing.overlay_labels(photo.image, mask, colours), drawing.palette_image(mask, colours)


def defect_mask(data: bytes, photo: images.Photo, paths: dict[str, str]) -> np.ndarray:
    """Bool [H, W]: whatever is not black. In a JPEG, whose black is not exact, whatever is bright."""
    mask = mask_files.decode(data)
    is_defect = (mask.colours() & BRIGHT if mask.is_lossy else mask.colours()) > 0
    return mask_files.align_to_image(is_defect, photo.size, photo.orientation, paths).astype(bool)


def _add_masks(examples: list[Example], masks: list[str], place: Place) -> None:
    """Each kind of defect numbers its images from 0, so a mask in a kind's folder is paired within that kind."""
    by_kind = defaultdict(list)
    for example in examples:
        by_kind[example.target].append(example)
    masks_by_kind = defaultdict(list)
    for path in masks:
        folders = Path(path).relative_to(place.root.parent).parts[1:-1]
        masks_by_kind[next((name for name in reversed(folders) if name in by_kind), None)].append(path)
    groups: dict[str | None, list[Example]] = defaultdict(list)
    for kind, members in by_kind.items():
        if not NORMAL_FOLDER.fullmatch(kind):
            groups[kind if kind in masks_by_kind else None] += [x for x in members if x.split != "train"]
    for kind, members in groups.items():
        pairs = pairing.pair([example.path for example in members], masks_by_kind[kind], place)
        for example in members:
            if example.path in pairs:
                example.files["mask"] = pairs[example.path]


READER = AnomalyReader
