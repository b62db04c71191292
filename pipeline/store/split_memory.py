"""Opens a workspace's image history. A new one is filled with the splits of earlier ingest steps."""

import contextlib
from collections.abc import Iterator

from striate.components.core.artifact import read_json
from striate.components.core.observer import Observer
from striate.components.data.dataset import read_examples
from striate.components.data.splits import Shares, draw
from striate.components.gate import labelled_images
from striate.components.ingest.image_history import ImageHistory, KnownImage
from striate.components.ingest.result import IngestArtifact, IngestResult
from striate.configs.errors import StriateError
from striate.pipeline.store.cache import MANIFEST, Cache, model_names
from striate.pipeline.store.workspace import Workspace
from striate.pipeline.tracking.registry import Registry

FILE = "images.db"


@contextlib.contextmanager
def image_history(workspace: Workspace) -> Iterator[ImageHistory]:
    """Call it with the workspace locked. On object storage, the file is fetched first and stored afterwards."""
    path = workspace.root / FILE
    remote = workspace.remote
    if remote:
        path.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            remote.download("", [FILE], workspace.root)
    if not path.exists():
        unfinished = ImageHistory(path.with_suffix(".writing"))
        unfinished.path.unlink(missing_ok=True)
        unfinished.remember(image for data in _ingested(workspace) for image in _drawn_in(data))
        unfinished.path.replace(path)
    yield ImageHistory(path)
    if remote:
        remote.upload(workspace.root, [FILE], "")


def _ingested(workspace: Workspace) -> list[IngestArtifact]:
    """Every ingest step that the workspace still has: each model's last, and then the newest first."""
    caches = [Cache(workspace, name) for name in model_names(workspace)]
    cached = [cache.last(IngestResult) for cache in caches]
    manifests = sorted(workspace.artifacts.glob(f"ingest/*/{MANIFEST}"), key=lambda path: -path.stat().st_mtime)
    cached += [cache.find(IngestResult, path.parent.name) for cache in caches[:1] for path in manifests]
    return list({data.key: data for data in cached if data and not data.result.error}.values())


def _drawn_in(data: IngestArtifact) -> Iterator[KnownImage]:
    examples = list(read_examples(data))
    if data.result.copy_groups:
        for example in examples:
            yield from (KnownImage(content, example.pixel_hash, example.position) for content in example.image_hashes)
        return
    # Releases up to 0.3.0 drew each group by its name, and overruled that for at most one group of a held-out split.
    settings = read_json(data.folder / MANIFEST)["settings"]
    shares = Shares(settings["data.val_share"], settings["data.test_share"])
    positions = {(example.split, draw(str(example.group))) for example in examples}
    strays = [split for split, position in positions if shares.split_at(position) != split]
    given = {split for split in ("val", "test") if strays.count(split) > 1}
    shares = Shares(0 if "val" in given else shares.val, 0 if "test" in given else shares.test)
    for example in examples:
        if example.split not in given:
            position = shares.moved_into(str(example.split), draw(str(example.group)))
            yield KnownImage(example.hashes["image"], example.hashes["image"], position)


def adopt_champions_splits(history: ImageHistory, registry: Registry, name: str, observer: Observer) -> None:
    """Copies the splits of a shared store's champion into a new workspace. An MLflow outage is not an error."""
    try:
        with registry.reachable():
            champion = registry.by_alias(name)
        images = labelled_images.of_version(registry.folder(champion)) if champion else []
    except StriateError:
        observer.note("MLflow is not answering, so the splits are drawn without the champion's.")
        return
    known = history.recall(image.pixel_hash for image in images)
    new = [image for image in images if image.pixel_hash not in known]
    history.remember(KnownImage(image.pixel_hash, image.pixel_hash, image.position) for image in new)
