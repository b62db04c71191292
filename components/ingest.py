"""The ingest step: list the examples, identify them by content, and split them."""

import hashlib
import os
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from striate.components import audit, image_identity, likeness, parallel, sources, splits, tasks
from striate.components.artifact import Artifact, Facts, digest, read_json, write_json
from striate.components.dataset import SPLITS, Example, Finding, write_examples
from striate.components.files import stamp
from striate.components.image_history import ImageHistory
from striate.components.leaks import Relatives
from striate.components.likeness import Thumbnails
from striate.configs.errors import InputError
from striate.configs.schema import Data

THUMBNAILS = "thumbnails.npz"


def ingest(
    task: str,
    data: Data,
    out: Path,
    earlier: Artifact | None = None,
    history: ImageHistory | None = None,
    previous: Artifact | None = None,
) -> Facts:
    """`earlier` spares reading files that have not changed since; it never alters the result.

    Images that `history` knows keep their splits, and new ones are added to it. So do resized or recompressed copies
    that have taken the place of images in `previous`, the model's last data.
    """
    reader, findings = tasks.reading(task), list[Finding]()
    places = sources.places(data)
    owns_files = not places
    if owns_files:
        places = {None: out / "files"}
        findings += reader.write_files(data, out / "files")
    examples = []
    for split, place in places.items():
        for example in reader.read(place, data, findings):
            example.split = split or example.split
            if split or example.split not in places or not example.split:  # data.test replaces a test folder found
                examples.append(example)
    examples = _each_file_once(examples, set(places))
    known = _hash_files(examples, read_json(earlier.folder / "hashes.json") if earlier else {})
    labels = reader.label(examples, data, findings)
    findings += audit.unlabelled(examples, findings)
    paths = {example.hashes["image"]: example.path for example in examples}
    thumbnails = likeness.thumbnails(paths, _thumbnails_of(earlier))
    thumbnails.save(out / THUMBNAILS)
    pixel_hashes = dict(zip(thumbnails.hashes, thumbnails.pixel_hashes, strict=True))
    for example in examples:
        example.pixel_hash = pixel_hashes[example.hashes["image"]]
    relatives = Relatives(examples, paths, thumbnails, reader.classes_of)
    recalled = image_identity.recall(history, thumbnails, _thumbnails_of(previous)) if history else {}
    copy_groups = image_identity.identify(relatives.copies(examples), recalled)
    examples = relatives.without_leaks(examples, findings)
    relatives.group(examples)
    obstacle = None  # to training; the data is still described, for `striate check`
    try:
        splits.assign(examples, data.val_share, data.test_share, reader.classes_of)
        reader.require_enough(examples, labels, data)
    except InputError as error:
        obstacle = str(error)
    if history and not obstacle:
        image_identity.remember(history, examples, copy_groups, recalled)
    relatives.report_frames(examples, findings)
    findings += [] if obstacle else audit.classes(examples, reader.classes_of)
    counts = Counter(example.split or "train" for example in examples)
    _identify(examples)
    if owns_files:
        known = {}  # and `out` is about to be renamed, so nothing may name it
        findings = [
            Finding(finding.kind, finding.message.replace(f"{out / 'files'}{os.sep}", "")) for finding in findings
        ]
        for example in examples:
            example.files = {role: str(Path(path).relative_to(out)) for role, path in example.files.items()}
    write_examples(out, examples)
    write_json(out / "hashes.json", known)
    write_json(out / image_identity.COPY_GROUPS, copy_groups)
    shares = Counter(name for example in examples if example.split == "train" for name in reader.classes_of(example))
    return {
        "task": task,
        "labels": asdict(labels),
        "examples": {split: counts[split] for split in SPLITS},
        "images_by_class": {name: shares[name] for name in labels.classes},
        "findings": [finding.as_fact() for finding in findings],
        "obstacle": obstacle,
        "owns_files": owns_files,
        "copy_groups": digest(copy_groups),
        "test_listing": digest([example.to_json() for example in examples if example.split == "test"]),
        "fingerprint": digest([labels.classes, labels.encoding, [(example.split, example.id) for example in examples]]),
    }


def is_current(data: Artifact) -> bool:
    """Whether every file is as it was. An annotation file can name images outside the folders that the key covers."""
    return all(stamp(path) == then for path, (then, _) in read_json(data.folder / "hashes.json").items())


def _thumbnails_of(data: Artifact | None) -> Thumbnails | None:
    return Thumbnails.load(data.folder / THUMBNAILS) if data else None


def _each_file_once(examples: list[Example], named: set[str | None]) -> list[Example]:
    """A split named outright may lie inside `data.path`, where it was found a second time."""
    held_out = {example.path for example in examples if example.split in named - {None, "train"}}
    return [example for example in examples if example.path not in held_out or example.split in named - {None}]


def _hash_files(examples: list[Example], earlier: dict[str, list[str]]) -> dict[str, list[str]]:
    """Fills in each example's hashes, and returns [stamp, hash] by path."""
    stamps = {path: stamp(path) for example in examples for path in example.files.values()}
    known = {path: earlier[path] for path, now in stamps.items() if path in earlier and earlier[path][0] == now}
    new = [path for path in stamps if path not in known]
    for chunk in parallel.in_order(_hashes, [new[start : start + 64] for start in range(0, len(new), 64)]):
        known.update({path: [stamps[path], content] for path, content in chunk.items()})
    for example in examples:
        example.hashes = {role: known[path][1] for role, path in example.files.items()}
    return known


def _hashes(paths: list[str]) -> dict[str, str]:
    found = {}
    for path in paths:
        try:
            with Path(path).open("rb") as file:
                found[path] = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        except OSError:
            found[path] = digest(["unreadable", path])  # preprocessing sets it aside, and says why
    return found


def _identify(examples: list[Example]) -> None:
    """Gives ids and sorts by them, so that nothing later depends on what files are called."""
    copies: Counter[str] = Counter()
    for example in examples:
        content = digest([example.hashes, example.target])
        example.id = f"{content}-{copies[content]}" if copies[content] else content
        copies[content] += 1
    examples.sort(key=lambda example: example.id)
