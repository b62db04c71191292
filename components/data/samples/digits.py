"""The handwritten digits that scikit-learn ships, written out as class folders."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from striate.components.data.dataset import Finding

CREDIT = "Data: handwritten digits by E. Alpaydin and C. Kaynak (UCI repository, CC BY 4.0), from scikit-learn."


def write(folder: Path) -> list[Finding]:
    digits = load_digits()
    for index, (counts, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rint(counts * 255 / 16).astype(np.uint8)).save(folder / str(label) / f"{index}.png")
    return [Finding("sample", CREDIT)]
