"""Names the images that preprocessing set aside, and stops the run when there are too many."""

import math

from striate.components.artifact import Artifact
from striate.components.dataset import Finding, read_examples
from striate.configs.errors import InputError


def review(data: Artifact, records: Artifact, max_share: float) -> list[Finding]:
    reasons = records.facts["unreadable"]
    if not reasons:
        return []
    found = sorted((example.path, reasons[example.id]) for example in read_examples(data) if example.id in reasons)
    total = sum(data.facts["examples"].values())
    listing = "".join(f"\n  {path}: {reason}" for path, reason in found[:5]) + ("\n  ..." if len(found) > 5 else "")
    if len(found) > math.ceil(max_share * total):
        raise InputError(
            f"{len(found)} of {total} images are unreadable, which is more than {max_share:.0%}:{listing}",
            "Repair or remove them, or raise data.max_unreadable.",
        )
    if empty := [split for split, count in records.facts["examples"].items() if not count]:
        raise InputError(f"Every {empty[0]} image is unreadable:{listing}", "Repair or remove them.")
    return [
        Finding("unreadable", f"Set aside {path}: {reason}. Repair or remove it.", [path]) for path, reason in found
    ]
