"""Names a format that a task cannot read, so that a refusal gives the true cause."""

import re
from pathlib import Path

from striate.components.files import is_image, walk
from striate.configs.errors import InputError

SIGNS = {
    r"\.tfrecords?$": "a TFRecord export",
    r"createml[^/]*\.json$": "a CreateML export",
    r"/labelTxt/": "a YOLO export of oriented boxes",
    r"/panoptic_[^/]*\.json$": "COCO panoptic data",
    r"/_classes\.csv$": "classification data",
}


def refusal(place: Path, wanted: str, cure: str) -> InputError:
    files = [Path(path).as_posix() for path in (walk(place) if place.is_dir() else [str(place)])]
    for sign, name in SIGNS.items():
        if found := next((path for path in files if re.search(sign, path)), None):
            return InputError(f"{place} is {name} (see {found}), which this task does not support.", cure)
    for path in [path for path in files if path.endswith(".xml")][:5]:
        with Path(path).open("rb") as file:
            if b"<annotations>" in file.read(200):
                return InputError(f"{path} is CVAT XML, which is not supported.", cure)
    if place.is_dir() and not any(map(is_image, files)):
        return InputError(f"{place} holds no image files.", "Name the folder that holds both images and labels.")
    return InputError(f"{place} holds no {wanted}.", cure)
