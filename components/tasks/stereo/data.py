"""Stereo data: rectified pairs, with the left view's disparity."""

import math
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from striate.components.data import images, records
from striate.components.data.dataset import Example, Finding
from striate.components.data.formats import layouts, stereo_pairs
from striate.components.data.formats.layouts import Layout
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.records import RecordData
from striate.components.data.renaming import Renaming
from striate.components.data.samples import stereo_scenes
from striate.components.report import drawing
from striate.components.tasks.reader import Reader
from striate.components.tasks.stereo import SUBPIXEL_STEPS, StereoLabels
from striate.components.tasks.stereo.targets import true_disparity
from striate.configs.errors import InputError
from striate.configs.schema import Data

SIDES = (1280, 1024, 768, 512, 384)
USUAL_RANGE = 192  # images are downscaled until disparities are at most this many pixels
SAMPLED_PAIRS = 24


class StereoReader(Reader[StereoLabels]):
    features: ClassVar = {"right": records.IMAGE, "disparity": records.DEPTH}
    view_folders = ("left", "image_2", "colored_0")

    def write_files(self, data: Data, folder: Path) -> list[Finding]:
        return stereo_scenes.write(folder)

    def recognises(self, place: Place) -> bool:
        return any(map(all, stereo_pairs.pairs(place.files)))

    def read(self, place: Place) -> list[Example]:
        cure = (
            "Give each scene a folder with im0.png, im1.png and disp0GT.pfm; or use KITTI's folders; "
            "or left/, right/ and disparity/ with the same stems."
        )
        return layouts.read(place, [Layout("stereo", _pairs)], "stereo pairs with disparities", cure)

    def label(self, examples: list[Example], data: Data, log: ReadLog) -> StereoLabels:
        Renaming(data.rename).require_known([])
        return StereoLabels([], max_side=data.max_side or _choose_max_side(examples))

    def classes_of(self, example: Example) -> list[str]:
        return []

    def encode(
        self, example: Example, contents: dict[str, bytes], labels: StereoLabels, image_size: int
    ) -> list[RecordData]:
        """Cuts a pair into strips `image_size` high, so a crop never decodes a whole pair. Training strips overlap."""
        side = labels.max_side
        views = (
            images.decode(contents[role], lambda size: images.within(size, side), pixels=labels.pixels)
            for role in ("image", "right")
        )
        photo = images.combine_views(list(views))
        width, height = photo.image.size
        full = true_disparity(contents["disparity"], example, photo.size)
        values = (
            np.asarray(Image.fromarray(full).resize((width, height), Image.Resampling.NEAREST)) * width / photo.size[0]
        )
        strip_height = min(height, image_size)
        strips_per_height = 2 if example.split == "train" else 1
        count = 1 + math.ceil((height - strip_height) * strips_per_height / strip_height)
        pieces = []
        for top in np.linspace(0, height - strip_height, count).round().astype(int).tolist():
            left, right = photo.cropped((0, top, width, top + strip_height))
            strip = values[top : top + strip_height]
            is_storable = strip < 2**16 / SUBPIXEL_STEPS - 1
            codes = np.rint(np.where(is_storable, strip * SUBPIXEL_STEPS, 0)).astype(np.uint16)
            if codes.any():
                stored = {"right": right.encoded(), "disparity": images.to_bytes(Image.fromarray(codes), "PNG")}
                pieces.append(
                    RecordData(left, stored, {"size": [strip_height, width], "largest": _largest_disparity(strip)})
                )
        if not pieces:
            raise InputError(f"{example.files['disparity']} has no disparity under 511 pixels.", "Lower data.max_side.")
        return pieces

    def draw(
        self, example: Example, photo: images.Photo, labels: StereoLabels
    ) -> tuple[Image.Image, Image.Image | None]:
        """The mask has the disparity as KITTI stores it."""
        values = true_disparity(images.contents(example.files["disparity"]), example, photo.size)
        stored = (values * stereo_pairs.KITTI_SCALE).round().clip(0, 65535).astype(np.uint16)
        return drawing.overlay_heat_map(photo.image, values / max(_largest_disparity(values), 1)), Image.fromarray(
            stored
        )


def _pairs(place: Place) -> list[Example]:
    candidates = list(stereo_pairs.pairs(place.files))
    examples: dict[str, Example] = {}
    for left, right, disparity in candidates:
        if right and disparity:  # KITTI 2012 has each pair in colour, which comes first, and in grey
            files = {"image": left, "right": right, "disparity": disparity}
            extra = {"spare": stereo_pairs.extras(left)}
            examples.setdefault(disparity, Example(files, split=place.split_of(left), extra=extra))
    partial = [pair.left for pair in candidates if not all(pair)]
    place.log.leave_out("unlabelled", "left views that lack a right view or a disparity", partial)
    return list(examples.values())


def _choose_max_side(examples: list[Example]) -> int:
    """The cost volume grows with the cube of the side, so a wide baseline is matched at a lower resolution."""
    sides = []
    spans = []
    learnt = [example for example in examples if example.split != "test"]
    for example in sorted(learnt, key=lambda example: example.hashes["image"])[:SAMPLED_PAIRS]:
        try:
            values = stereo_pairs.disparity(images.contents(path := example.files["disparity"]), path)
        except images.UnreadableImage:
            continue
        sides.append(max(values.shape))
        spans.append(_largest_disparity(values))
    fitting = (side for side in SIDES if all(np.minimum(1, side / np.array(sides)) * spans <= USUAL_RANGE))
    return next(fitting, SIDES[-1])


def _largest_disparity(disparity: np.ndarray) -> float:
    """The 99.9th percentile, which ignores outliers."""
    known = disparity[::2, ::2][disparity[::2, ::2] > 0]
    return float(np.quantile(known, 0.999)) if known.size else 0.0


READER = StereoReader
