"""The images that a model and its ancestors were trained on. They are excluded from its metrics."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.numpy

from striate.components.core import version_files
from striate.components.data.dataset import Example, read_examples
from striate.components.ingest.image_identity import CopyGroups, read_copy_groups
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess.result import PreprocessArtifact
from striate.configs.errors import InputError

HASH_BYTES = 16
MAX_EMBEDDED = 4_000_000  # hashes; a safetensors header holds at most 100 MB


@dataclass(frozen=True)
class Lineage:
    """Hashes of pixels or of files. Releases up to 0.3.0 recorded only `seen`."""

    seen: frozenset[str] = frozenset()  # in training or in validation, which chooses the checkpoint
    fitted: frozenset[str] = frozenset()  # in training

    def __or__(self, other: Lineage) -> Lineage:
        return Lineage(self.seen | other.seen, self.fitted | other.fitted)

    @staticmethod
    def of_data(data: IngestArtifact) -> Lineage:
        splits = [(example.pixel_hash, example.split) for example in read_examples(data)]
        return Lineage(
            seen=frozenset(pixels for pixels, split in splits if split != "test"),
            fitted=frozenset(pixels for pixels, split in splits if split == "train"),
        )

    @staticmethod
    def of_folder(folder: Path) -> Lineage:
        """Reads the folder of a registered version, or of a train step's output."""
        return Lineage(_lines(folder / version_files.SEEN), _lines(folder / version_files.FITTED))

    @staticmethod
    def of_weights(path: Path) -> Lineage:
        """Combines the lineage in the file's metadata with that of its version folder, if it is still in one."""
        try:
            with safetensors.safe_open(path, "np") as file:
                metadata = file.metadata() or {}
        except safetensors.SafetensorError:  # loading the weights says what is wrong with them
            return Lineage()
        fitted = _decode_hashes(metadata.get("fitted_images", ""))
        embedded = Lineage(fitted | _decode_hashes(metadata.get("validation_images", "")), fitted)
        return embedded | Lineage.of_folder(path.parent)

    def with_copies(self, copy_groups: CopyGroups) -> Lineage:
        """Adds the hashes of all known duplicates, for workspaces that have not matched them themselves."""

        def extended(hashes: frozenset[str]) -> frozenset[str]:
            groups = {copy_groups.get(content) for content in hashes}
            return hashes | {content for content, group in copy_groups.items() if group in groups}

        return Lineage(extended(self.seen), extended(self.fitted))

    def write(self, folder: Path) -> None:
        for name, hashes in ((version_files.SEEN, self.seen), (version_files.FITTED, self.fitted)):
            unfinished = folder / f"{name}.writing"
            unfinished.write_text("\n".join(sorted(hashes)))
            unfinished.replace(folder / name)

    def embed(self, weights: Path) -> None:
        """Writes the lineage into a weights file's metadata, since users copy that file out of its folder."""
        if len(self.seen) <= MAX_EMBEDDED:
            with safetensors.safe_open(weights, "np") as file:
                metadata = file.metadata()
            metadata |= {
                "fitted_images": _encode_hashes(self.fitted),
                "validation_images": _encode_hashes(self.seen - self.fitted),
            }
            weights.write_bytes(safetensors.numpy.save(safetensors.numpy.load_file(weights), metadata))

    def unseen(self, examples: Iterable[Example], copy_groups: CopyGroups) -> list[Example]:
        """The held-out examples with no duplicate in the lineage. An ancestor's validation images may be in `val`."""
        seen, fitted = ({copy_groups.get(content) for content in hashes} for hashes in (self.seen, self.fitted))
        return [
            example
            for example in examples
            if copy_groups[example.pixel_hash] not in (fitted if example.split == "val" else seen)
        ]

    def held_out(self, data: IngestArtifact, records: PreprocessArtifact, split: str) -> list[Example]:
        """The readable examples of `val` or `test` that may be scored."""
        examples = readable(data, records, split)
        if unseen := self.unseen(examples, read_copy_groups(data)):
            return unseen
        raise InputError(
            f"The model or its ancestors learnt from all {len(examples)} {split} images, such as {examples[0].path}.",
            f"Add new images, name others with data.{split}=PATH, or start from other model.weights.",
        )


def readable(data: IngestArtifact, records: PreprocessArtifact, split: str | None = None) -> list[Example]:
    return [example for example in read_examples(data, split) if example.id not in records.result.unreadable]


def _lines(path: Path) -> frozenset[str]:
    return frozenset(path.read_text().split() if path.exists() else ())


def _encode_hashes(hashes: frozenset[str]) -> str:
    return base64.b64encode(bytes.fromhex("".join(sorted(hashes)))).decode()


def _decode_hashes(text: str) -> frozenset[str]:
    return frozenset(base64.b64decode(text).hex(" ", HASH_BYTES).split())
