"""Left/right class pairs, so that a horizontal flip keeps labels correct."""

import re

SIDE = re.compile(r"(?<![A-Za-z])(left|right|LEFT|RIGHT)(?![a-z])|(Left|Right)(?![a-z])")


def flipped_classes(classes: list[str]) -> list[int]:
    """For each class, the index of its flipped counterpart (`left_mirror`, `right_mirror`), or its own index.

    A sided class without a counterpart, such as `turn_left` alone, has -1: an image that shows it must not be flipped.
    """
    by_name = {name.casefold(): index for index, name in enumerate(classes)}

    def twin(index: int, name: str) -> int:
        other = SIDE.sub(lambda side: "right" if side[0].lower() == "left" else "left", name)
        return index if other == name else by_name.get(other.casefold(), -1)

    return [twin(index, name) for index, name in enumerate(classes)]
