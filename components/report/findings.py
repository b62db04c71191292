"""Findings as sections of a page, with thumbnails."""

import contextlib
from collections import defaultdict
from pathlib import Path

from striate.components.core.files import is_image
from striate.components.data import images
from striate.components.data.dataset import Finding
from striate.components.report.page import Section, thumbnail
from striate.configs.errors import ReadFault

MAX_ITEMS = 500
MAX_PICTURES = 48
PICTURES_EACH = 4


def sections(findings: list[Finding]) -> list[Section]:
    by_kind = defaultdict(list)
    for finding in findings:
        by_kind[finding.kind].append(finding)
    listed = []
    for kind, members in by_kind.items():
        shown = [
            (number, path)
            for number, finding in enumerate(members, 1)
            for path in finding.files[:PICTURES_EACH]
            if is_image(path)
        ]
        pictures = []
        for number, path in shown[:MAX_PICTURES]:
            with contextlib.suppress(images.UnreadableImage, ReadFault):
                pictures.append((thumbnail(path, 200), f"{number}. {'/'.join(Path(path).parts[-3:])}"))
        items = [f"{number}. {finding.message}" for number, finding in enumerate(members[:MAX_ITEMS], 1)]
        listed.append(
            Section(
                f"Finding: {kind.replace('_', ' ')} ({len(members)})", items=items, pictures=pictures, picture_width=120
            )
        )
    return listed
