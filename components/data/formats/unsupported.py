"""Recognises formats that a task cannot read, so that the error names the real cause."""

import re
from pathlib import Path

from striate.components.core.files import is_image
from striate.components.data.formats.place import Place
from striate.configs.errors import InputError

SIGNS = {
    r"\.tfrecords?$": "a TFRecord export",
    r"createml[^/]*\.json$": "a CreateML export",
    r"/labelTxt/": "a YOLO export of oriented boxes",
    r"/panoptic_[^/]*\.json$": "COCO panoptic data",
    r"/_classes\.csv$": "classification data",
}


def refusal(place: Place, wanted: str, cure: str) -> InputError:
    files = [Path(path).as_posix() for path in place.files]
    for sign, name in SIGNS.items():
        if example := next((path for path in files if re.search(sign, path)), None):
            return InputError(f"{place.path} is {name} (see {example}), which this task does not support.", cure)
    if not place.is_file and not any(map(is_image, files)):
        return InputError(f"{place.path} holds no image files.", "Name the folder that holds both images and labels.")
    return InputError(f"{place.path} holds no {wanted}.", cure)
