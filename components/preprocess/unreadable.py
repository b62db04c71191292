"""Reports unreadable images and preprocessing warnings, and stops the run when too many images are unreadable."""

import math
from collections import defaultdict

from striate.components.core.files import some
from striate.components.data.dataset import Finding, read_examples
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess.result import PreprocessArtifact
from striate.configs.errors import InputError


def findings(data: IngestArtifact, records: PreprocessArtifact) -> list[Finding]:
    reasons = records.result.unreadable
    remarks = records.result.remarks
    remarked = defaultdict(list)
    set_aside = []
    for example in sorted(read_examples(data), key=lambda example: example.path) if reasons or remarks else ():
        if example.id in reasons:
            set_aside.append(
                Finding(
                    "unreadable",
                    f"{example.path} is unreadable: {reasons[example.id]}. It is set aside.",
                    [example.path],
                )
            )
        elif example.id in remarks:
            remarked[tuple(remarks[example.id])].append(example.path)
    return set_aside + [
        Finding(kind, f"{len(paths)} images {text}: {some(paths)}.", paths) for (kind, text), paths in remarked.items()
    ]


def require_few(findings: list[Finding], counts: dict[str, int], max_share: float) -> None:
    """`counts` are of the images that were kept, by split."""
    lost = [finding.message for finding in findings if finding.kind == "unreadable"]
    total = len(lost) + sum(counts.values())
    listing = "".join(f"\n  {message}" for message in lost[:3])
    if len(lost) > math.ceil(max_share * total):
        raise InputError(
            f"{len(lost)} of {total} images are unreadable, which is more than {max_share:.0%}. For example:{listing}",
            "Restore them, exclude them in data.corrections, or raise data.max_unreadable.",
        )
    if empty := [split for split, count in counts.items() if not count]:
        raise InputError(
            f"Every {empty[0]} image is unreadable or a copy of a held-out one.{listing}", "Repair or replace them."
        )
