"""Groups duplicates, so that no photo leaks from training into validation or test."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from striate.components.core.files import some
from striate.components.data.dataset import Example
from striate.components.data.formats.read_log import ReadLog
from striate.components.ingest.duplicates import near_duplicates
from striate.components.ingest.thumbnails import Thumbnails

RANK = {None: 0, "train": 0, "val": 1, "test": 2}
ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{20,}")  # the source photo's name, then a hash for each augmented copy
KEPT = "They are kept; if they do, exclude one in data.corrections."
UNIQUE_SHARE = 0.9  # of the names in a run of frames, for it to be taken for one video
MAX_GROUP_SHARE = 0.1  # a larger group of frames or similar images is too big to hold out


class DuplicateGroups:
    """The copies, near duplicates and video frame sequences in a data set. Each is a list of file hashes."""

    def __init__(
        self,
        examples: list[Example],
        paths: dict[str, str],
        decoded: Thumbnails,
        dedup: str,
        proofs: near_duplicates.Proofs,
        image_label: Callable[[Example], str | None],
    ) -> None:
        hashes = decoded.hashes.tolist()
        runs = near_duplicates.video_frames(decoded, paths)
        alike = near_duplicates.similar_pairs(decoded, paths, runs)
        proven, self.proofs = near_duplicates.copies(alike, decoded, paths, proofs) if dedup == "copies" else ([], {})
        same_pixels = defaultdict(list)
        exports = defaultdict(list)
        for content, pixel_hash in zip(hashes, decoded.pixel_hashes.tolist(), strict=True):
            same_pixels[pixel_hash].append(content)
        for example in examples:
            if ".rf." in example.path and (match := ROBOFLOW.fullmatch(Path(example.path).stem)):
                # Uploads for different classes often reuse names such as 1.jpg.
                exports[match[1], image_label(example)].append(example.hashes["image"])
        self.drops_leaks = dedup != "off"
        self.pixels = dict(zip(hashes, decoded.sizes.prod(1).tolist(), strict=True))
        self.links = [[hashes[index] for index in pair] for pair in proven]
        self.links += [files for files in same_pixels.values() if len(files) > 1]
        self.runs = [[hashes[index] for index in run] for run in runs]
        self.similar_pairs = [[hashes[index] for index in pair] for pair in alike.alone]
        self.exports = [files for files in exports.values() if len(files) > 1]

    def copies(self, examples: list[Example]) -> Iterable[list[Example]]:
        """The examples, grouped by source photo."""
        return _connected_components(examples, self.links)

    def without_leaks(
        self, examples: list[Example], classes_of: Callable[[Example], list[str]], log: ReadLog
    ) -> list[Example]:
        """A photo that the user put in several splits stays only in the last of train, val and test."""
        dropped = set()
        for copies in self.copies(examples):
            if len(copies) == 1:
                continue
            last = max(RANK[example.split] for example in copies)
            paths = [example.path for example in copies]
            kept = next(example for example in copies if RANK[example.split] == last)
            is_exported = any(".rf." in path for path in paths)
            if leaked := [example for example in copies if RANK[example.split] < last]:
                names = some(example.path for example in leaked)
                held_out = f"the {kept.split} image {kept.path}"
                if self.drops_leaks:
                    dropped |= set(map(id, leaked))
                    log.report("leak", f"Left out {names}, a copy of {held_out}.", paths)
                else:
                    log.report("leak", f"{names} is a copy of {held_out}, which is therefore not scored.", paths)
            elif not is_exported:
                is_exact = len({example.hashes["image"] for example in copies}) == 1
                message = f"{some(paths)} are {'the same file' if is_exact else 'copies of one photo'}, in one split."
                log.report("duplicate" if is_exact else "near_duplicate", message, paths)
            labels = {", ".join(classes_of(example)) for example in copies}
            if len(labels) > 1 and not is_exported:
                message = f"{some(paths)} are one photo with different labels: {' / '.join(sorted(labels))}."
                log.report("conflicting_labels", f"{message} Correct one.", paths)
        return [example for example in examples if id(example) not in dropped]

    def _similar(self, examples: list[Example]) -> list[list[Example]]:
        """Sets of near duplicates, or of a photo's augmented exports, that are small enough to hold out whole."""
        most = max(near_duplicates.NEIGHBOURS, MAX_GROUP_SHARE * len(examples))
        sets = _connected_components(examples, [*self.links, *self.similar_pairs, *self.exports])
        return [members for members in sets if 1 < len(members) <= most]

    def group(self, examples: list[Example]) -> None:
        """Gives copies, near duplicates, frames and the user's groups one `group`, which automatic splits keep whole.

        A new image takes the position of its group. A known one keeps its own, unless the user has now grouped it with
        images that lie elsewhere: such a group is drawn again as a whole.
        """
        declared = defaultdict(list)
        for example in examples:
            if example.group:
                declared[example.group].append(example)
        for members in declared.values():
            positions = {example.position for example in members} - {None}
            agreed = positions.pop() if len(positions) == 1 else None
            for example in members:
                example.position = agreed
        named = [[example.hashes["image"] for example in members] for members in declared.values()]
        runs = [run for run in self.runs if len(run) <= MAX_GROUP_SHARE * len(examples)]
        similar = [[example.hashes["image"] for example in members] for members in self._similar(examples)]
        for members in _connected_components(examples, [*self.links, *self.exports, *similar, *runs, *named]):
            # Named after the largest image, so the split is likely the same in a workspace that lacks some copies.
            largest = max((self.pixels[example.hashes["image"]], example.pixel_hash) for example in members)[1]
            name = min((example.group for example in members if example.group), default=largest)
            position = max((example.position for example in members if example.position is not None), default=None)
            for example in members:
                example.group = name
                example.position = position if example.position is None else example.position

    def report_across_splits(self, examples: list[Example], log: ReadLog) -> None:
        """Reports possible leaks: similar images or frames in several splits that are not proven copies."""
        photo_of = {id(example): number for number, copies in enumerate(self.copies(examples)) for example in copies}
        for members in self._similar(examples):
            splits = sorted({str(example.split) for example in members})
            if len(splits) > 1 and len({photo_of[id(example)] for example in members}) > 1:
                paths = [example.path for example in members]
                message = f"{some(paths)} may show one scene, and lie in {' and '.join(splits)}. {KEPT}"
                log.report("possible_leak", message, paths)
        by_hash = {example.hashes["image"]: example for example in examples}
        for run in self.runs:
            members = [by_hash[content] for content in run if content in by_hash]
            # One video has each number once. A fixed camera's photos start from 0 in every folder.
            is_one_series = len({Path(example.path).name for example in members}) > UNIQUE_SHARE * len(members)
            if is_one_series and len(splits := sorted({str(example.split) for example in members})) > 1:
                message = (
                    f"{len(members)} consecutive frames from {members[0].path} on lie in "
                    f"{' and '.join(splits)}, "
                    "which flatters the score if they are of one video. Split by video, as with data.group_by."
                )
                log.report("video_frames", message, [example.path for example in members])


def _connected_components(examples: list[Example], links: Iterable[list[str]]) -> Iterable[list[Example]]:
    """Groups the examples that have the same file hash, or whose hashes a chain of `links` connects."""
    from scipy.cluster.hierarchy import DisjointSet

    links = list(links)
    sets = DisjointSet(content for link in links for content in link)
    for first, *others in links:
        for other in others:
            sets.merge(first, other)
    roots = {content: sets[content] for content in sets}
    components = defaultdict(list)
    for example in examples:
        content = example.hashes["image"]
        components[roots.get(content, content)].append(example)
    return components.values()
