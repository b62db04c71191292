"""The ingest step: list the examples, identify them by content, and split them."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from striate.components import tasks
from striate.components.core import parallel
from striate.components.core.artifact import digest, read_json, write_json
from striate.components.core.files import stamp
from striate.components.data import images, splits
from striate.components.data.dataset import MISSING_HASH, SPLITS, Example, write_examples
from striate.components.data.formats import read_log
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.labels import Labels
from striate.components.ingest import audit, band_choice, groups, image_identity, sources, thumbnails
from striate.components.ingest.corrections import Corrections
from striate.components.ingest.duplicates.duplicate_groups import DuplicateGroups
from striate.components.ingest.image_history import ImageHistory
from striate.components.ingest.result import IngestArtifact, IngestResult
from striate.components.ingest.thumbnails import Thumbnails
from striate.components.tasks.reader import Reader
from striate.configs.errors import InputError
from striate.configs.schema import Data

THUMBNAILS = "thumbnails.npz"
HASHES = "hashes.json"
PROOFS = "proofs.json"
SEEN = "seen.json"


def ingest(
    task: str,
    data: Data,
    out: Path,
    earlier: IngestArtifact | None = None,
    history: ImageHistory | None = None,
    previous: IngestArtifact | None = None,
) -> IngestResult:
    """`earlier` is a cache that avoids reading unchanged files; it never alters the result.

    Images that `history` knows keep their splits, and new ones are added to it. So do resized or recompressed copies
    that have taken the place of images in `previous`, the model's last data.
    """
    reader = tasks.reader_for(task)
    log = ReadLog()
    named = sources.places(data)
    owns_files = not named
    if owns_files:
        named = {None: out / "files"}
        log.findings += reader.write_files(data, out / "files")
    places = [Place(path, data, log, split) for split, path in named.items()]
    corrections = Corrections(data.corrections, [place.root for place in places], log)
    examples = _read(reader, places, corrections, log)
    known = _hash_files(examples, read_json(earlier.folder / HASHES) if earlier else {})
    labels = reader.label(examples, data, log)
    if not examples:
        raise InputError("data.rename ignores every class.", "Keep some.")
    if data.group_by:
        groups.assign(examples, data.group_by, [place.root for place in places], reader.view_folders, log)
    groups.report_divided(examples, log)

    paths = {example.hashes["image"]: example.path for example in examples}
    decoded = thumbnails.of_files(paths, _thumbnails_of(earlier))
    decoded.save(out / THUMBNAILS)
    labels = replace(labels, pixels=band_choice.pixel_format(decoded, paths, data, log))
    pixel_hashes = dict(zip(decoded.hashes.tolist(), decoded.pixel_hashes.tolist(), strict=True))
    for example in examples:
        example.pixel_hash = pixel_hashes[example.hashes["image"]]
    proofs = read_json(earlier.folder / PROOFS) if earlier else {}
    duplicates = DuplicateGroups(examples, paths, decoded, data.dedup, proofs, reader.image_label)
    recalled = image_identity.recall(history, decoded, _thumbnails_of(previous)) if history else {}
    copy_groups = image_identity.identify(duplicates.copies(examples), recalled)
    examples = duplicates.without_leaks(examples, reader.classes_of, log)
    duplicates.group(examples)
    error = _split(examples, reader, labels, data, log)
    if not error:
        duplicates.report_across_splits(examples, log)
        log.findings += audit.classes(examples, reader.classes_of)
    if history and not error:
        image_identity.remember(history, examples, copy_groups, recalled)
    _identify(examples)

    if owns_files:
        known = {}
        _make_relative(examples, log, out)
    write_examples(out, examples)
    write_json(out / HASHES, known)
    write_json(out / PROOFS, duplicates.proofs)
    write_json(out / SEEN, [{path: then for path, then in log.stamps.items() if path not in known}, log.listings])
    write_json(out / image_identity.COPY_GROUPS, copy_groups)
    counts = Counter(example.split or "train" for example in examples)
    shares = Counter(name for example in examples if example.split == "train" for name in reader.classes_of(example))
    return IngestResult(
        task=task,
        labels=labels,
        examples={split: counts[split] for split in SPLITS},
        images_by_class={name: shares[name] for name in labels.classes},
        findings=log.findings,
        error=error,
        owns_files=owns_files,
        fingerprint=digest([labels.classes, labels.encoding, [(example.split, example.id) for example in examples]]),
        test_listing=digest([example.to_json() for example in examples if example.split == "test"]),
        copy_groups=digest(copy_groups),
        layout=", ".join(dict.fromkeys(log.layouts)),
        choices=list(dict.fromkeys(log.choices)),
        reviewed=corrections.reviewed,
        has_deep_images=bool((decoded.types != "").any()),
    )


def is_current(data: IngestArtifact) -> bool:
    """Whether every file that was read or looked for is unchanged. Label files can refer outside the cache key."""
    stamps, listings = read_json(data.folder / SEEN)
    stamps |= {path: then for path, (then, _) in read_json(data.folder / HASHES).items()}
    return read_log.is_unchanged(stamps, listings)


def _read(reader: Reader, places: list[Place], corrections: Corrections, log: ReadLog) -> list[Example]:
    examples = []
    named = {place.split for place in places}
    for place in places:
        # A copy, so that the annotation files that it has parsed are not kept.
        for example in reader.read(replace(place, is_excluded=corrections.is_excluded)):
            example.split = place.split or example.split
            if place.split or example.split not in named or not example.split:  # data.test replaces a test folder found
                examples.append(example)
    examples = _each_file_once(examples, named)
    audit.report_unlabelled(examples, corrections.is_excluded, log)
    return corrections.apply(examples, reader.target_from_label)


def _split(examples: list[Example], reader: Reader, labels: Labels, data: Data, log: ReadLog) -> str | None:
    """Returns why the data cannot be trained on, if so. The data is still described then, for `striate check`."""
    given = {example.split for example in examples if not example.is_test_only}
    for split, share in (("val", data.val_share), ("test", data.test_share)):
        is_given = split in given and given & {None, "train"}
        log.choose(f"The {split} split is {'as given' if is_given else f'drawn: {share:.0%} of the images'}.")
    try:
        splits.assign(examples, data.val_share, data.test_share, reader.classes_of)
        reader.require_enough(examples, labels, data)
    except InputError as error:
        return str(error)
    return None


def _make_relative(examples: list[Example], log: ReadLog, out: Path) -> None:
    """Makes the paths of files that ingest wrote relative, since `out` is about to be renamed."""
    folder = f"{out / 'files'}{os.sep}"
    log.findings = [replace(finding, message=finding.message.replace(folder, ""), files=[]) for finding in log.findings]
    log.choices = [choice.replace(folder, "").replace(folder[:-1], "the sample") for choice in log.choices]
    log.stamps = {}
    log.listings = {}
    for example in examples:
        example.files = {role: str(Path(path).relative_to(out)) for role, path in example.files.items()}


def _thumbnails_of(data: IngestArtifact | None) -> Thumbnails | None:
    return Thumbnails.load(data.folder / THUMBNAILS) if data else None


def _each_file_once(examples: list[Example], named: set[str | None]) -> list[Example]:
    """Drops the second listing of a split that has its own path and also lies inside `data.path`."""
    held_out = {example.path for example in examples if example.split in named - {None, "train"}}
    return [example for example in examples if example.path not in held_out or example.split in named - {None}]


def _hash_files(examples: list[Example], earlier: dict[str, list[str]]) -> dict[str, list[str]]:
    """Fills in each example's hashes, and returns [stamp, hash] by path."""
    stamps = {path: stamp(path) for example in examples for path in example.files.values()}
    known = {path: earlier[path] for path, now in stamps.items() if path in earlier and earlier[path][0] == now}
    new = [path for path in stamps if path not in known]
    for chunk in parallel.parallel_map(_hashes, [new[start : start + 64] for start in range(0, len(new), 64)]):
        known.update({path: [stamps[path], content] for path, content in chunk.items()})
    for example in examples:
        example.hashes = {role: known[path][1] for role, path in example.files.items()}
    return known


def _hashes(paths: list[str]) -> dict[str, str]:
    by_path = {}
    for path in paths:
        try:
            by_path[path] = digest(images.contents(path))
        except images.UnreadableImage:
            # Preprocessing skips it and reports the reason.
            by_path[path] = MISSING_HASH + digest(path)[len(MISSING_HASH) :]
    return by_path


def _identify(examples: list[Example]) -> None:
    """Assigns content-based ids and sorts by them, so that later steps do not depend on file names."""
    copies: Counter[str] = Counter()
    for example in examples:
        content = digest([example.hashes, example.target])
        example.id = f"{content}-{copies[content]}" if copies[content] else content
        copies[content] += 1
    examples.sort(key=lambda example: example.id)
