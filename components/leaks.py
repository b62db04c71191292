"""Keeps one photo from being both learnt from and scored on."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from striate.components import likeness
from striate.components.dataset import Example, Finding
from striate.components.files import some
from striate.components.likeness import Thumbnails

RANK = {None: 0, "train": 0, "val": 1, "test": 2}
ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{20,}")  # the source photo's name, then a hash for each augmented copy
MAX_RUN_SHARE = 0.1  # a longer run of frames cannot be held out whole


class Relatives:
    """The copies and the runs of frames among a data set's images."""

    def __init__(
        self,
        examples: list[Example],
        paths: dict[str, str],
        found: Thumbnails,
        classes_of: Callable[[Example], list[str]],
    ) -> None:
        runs = likeness.frames(found, paths)
        self.classes_of, self.runs = classes_of, [[found.hashes[index] for index in run] for run in runs]
        self.pixels = dict(zip(found.hashes, found.sizes.prod(1).tolist(), strict=True))
        self.links = [[found.hashes[index] for index in pair] for pair in likeness.copies(found, paths, runs)]
        sources = defaultdict(list)
        for example in examples:
            if ".rf." in example.path and (match := ROBOFLOW.fullmatch(Path(example.path).stem)):
                # Uploads for different classes often reuse names such as 1.jpg.
                sources[match[1], example.target if isinstance(example.target, str) else ""].append(
                    example.hashes["image"]
                )
        same_pixels = defaultdict(list)
        for content, pixel_hash in zip(found.hashes, found.pixel_hashes, strict=True):
            same_pixels[pixel_hash].append(content)
        self.links += [*sources.values(), *(files for files in same_pixels.values() if len(files) > 1)]

    def copies(self, examples: list[Example]) -> Iterable[list[Example]]:
        """The examples, gathered by photo."""
        return _joined(examples, self.links)

    def without_leaks(self, examples: list[Example], findings: list[Finding]) -> list[Example]:
        """A photo that the user put in several splits stays only in the last of train, val and test."""
        dropped = set()
        for copies in self.copies(examples):
            if len(copies) == 1:
                continue
            last, paths = max(RANK[example.split] for example in copies), [example.path for example in copies]
            kept = [example for example in copies if RANK[example.split] == last]
            if leaked := [example for example in copies if RANK[example.split] < last]:
                dropped |= set(map(id, leaked))
                names = some(example.path for example in leaked)
                message = f"Left out {names}, a copy of the {kept[0].split} image {kept[0].path}. Delete it."
                findings.append(Finding("leak", message, paths))
            elif not any(".rf." in path for path in paths):
                is_exact = len({example.hashes["image"] for example in copies}) == 1
                message = f"{some(paths)} are {'the same file' if is_exact else 'copies of one photo'}. Keep one."
                findings.append(Finding("duplicate" if is_exact else "near_duplicate", message, paths))
            labels = {", ".join(self.classes_of(example)) for example in copies}
            if len(labels) > 1 and not any(".rf." in path for path in paths):
                message = (
                    f"{some(paths)} are one photo with different labels: {' / '.join(sorted(labels))}. Correct one."
                )
                findings.append(Finding("conflicting_labels", message, paths))
        return [example for example in examples if id(example) not in dropped]

    def group(self, examples: list[Example]) -> None:
        """Gives copies, frames and the user's own groups one `group`, which an automatic split keeps together.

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
        runs = [run for run in self.runs if len(run) <= MAX_RUN_SHARE * len(examples)]
        for members in _joined(examples, [*self.links, *runs, *named]):
            # After the largest image, so that another workspace is likely to draw the same with or without a copy.
            largest = max((self.pixels[example.hashes["image"]], example.pixel_hash) for example in members)[1]
            name = min((example.group for example in members if example.group), default=largest)
            position = max((example.position for example in members if example.position is not None), default=None)
            for example in members:
                example.group = name
                example.position = position if example.position is None else example.position

    def report_frames(self, examples: list[Example], findings: list[Finding]) -> None:
        by_hash = {example.hashes["image"]: example for example in examples}
        for run in self.runs:
            members = [by_hash[content] for content in run if content in by_hash]
            if len(splits := {example.split for example in members}) > 1:
                message = (
                    f"{len(members)} consecutive frames from {members[0].path} on lie in "
                    f"{' and '.join(sorted(map(str, splits)))}, "
                    "which flatters the score. Split by video."
                )
                findings.append(Finding("video_frames", message, [example.path for example in members]))


def _joined(examples: list[Example], links: Iterable[list[str]]) -> Iterable[list[Example]]:
    """The examples, gathered wherever they share their content or a chain of links joins their contents."""
    parent: dict[Hashable, Hashable] = {}

    def root(node: Hashable) -> Hashable:
        while (above := parent.get(node, node)) != node:
            parent[node] = node = parent.get(above, above)
        return node

    for first, *others in links:
        for other in others:
            parent[root(other)] = root(first)
    gathered = defaultdict(list)
    for example in examples:
        gathered[root(example.hashes["image"])].append(example)
    return gathered.values()
