"""Matches the current images with earlier ones, regardless of file name and encoding."""

from collections import defaultdict
from collections.abc import Iterable

from striate.components.core.artifact import read_json
from striate.components.data.dataset import Example
from striate.components.ingest.duplicates import near_duplicates
from striate.components.ingest.image_history import ImageHistory, KnownImage
from striate.components.ingest.result import IngestArtifact
from striate.components.ingest.thumbnails import Thumbnails

COPY_GROUPS = "copy_groups.json"  # in an ingest artifact

CopyGroups = dict[str, str]  # for each file hash and pixel hash, an id that all copies of that photo share


def read_copy_groups(data: IngestArtifact) -> CopyGroups:
    """Covers the data's images, the copies that were left out of it, and the copies that have since been deleted."""
    return read_json(data.folder / COPY_GROUPS)


def recall(history: ImageHistory, thumbnails: Thumbnails, previous: Thumbnails | None) -> dict[str, KnownImage]:
    """What is known of these images and their copies. `previous` are the images of the model's last run."""
    files = thumbnails.hashes.tolist()
    pixel_hashes = thumbnails.pixel_hashes.tolist()
    known = history.recall([*files, *pixel_hashes])
    if previous is None:
        return known
    pairs = zip(files, pixel_hashes, strict=True)
    new = [index for index, (file, pixels) in enumerate(pairs) if file not in known and pixels not in known]
    # A photo that was resized or recompressed in place has other pixels, and no file is left to compare it with.
    originals = near_duplicates.originals(thumbnails, new, previous)
    replaced = {copy: original for copy, original in originals.items() if original not in known}
    known |= history.recall(replaced.values())
    return known | {copy: known[original] for copy, original in replaced.items() if original in known}


def identify(copies: Iterable[list[Example]], known: dict[str, KnownImage]) -> CopyGroups:
    """Gives each example the position that it had, or else that of a copy. `copies` holds every example once."""
    earlier_groups = defaultdict(list)
    for content in sorted(known):
        earlier_groups[known[content].copy_group].append(content)
    groups: CopyGroups = {}
    for members in copies:
        name = min(example.pixel_hash for example in members)
        present = [content for example in members for content in example.image_hashes]
        earlier = sorted({known[content].copy_group for content in present if content in known})
        related = [content for group in earlier for content in earlier_groups.pop(group, [])]
        # The current comparison overrides the history, which only counts for files that are gone.
        for content in related:
            groups.setdefault(content, name)
        groups.update(dict.fromkeys(present, name))
        inherited = _position(related, known)
        for example in members:
            own = _position(example.image_hashes, known)
            example.position = inherited if own is None else own
    return groups


def _position(hashes: Iterable[str], known: dict[str, KnownImage]) -> float | None:
    positions = (known[content].position for content in hashes if content in known)
    return next((position for position in positions if position is not None), None)


def remember(history: ImageHistory, examples: list[Example], groups: CopyGroups, known: dict[str, KnownImage]) -> None:
    positions = {content: example.position for example in examples for content in example.image_hashes}
    images = (KnownImage(content, group, positions.get(content)) for content, group in sorted(groups.items()))
    history.remember(image for image in images if known.get(image.hash) != image)
