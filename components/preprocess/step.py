"""The preprocess step: a Beam pipeline that checks, resizes and shards every image, and measures colour."""

import itertools
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow_datasets as tfds
from apache_beam.options.pipeline_options import PipelineOptions

from striate.components import tasks
from striate.components.core.artifact import digest, read_json, write_json
from striate.components.core.observer import SILENT, Observer
from striate.components.core.polling import polling
from striate.components.core.storage import Store
from striate.components.data import colour, pixel_range, records
from striate.components.data.dataset import SPLITS, read_examples
from striate.components.data.rasters import PixelFormat
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess import shards
from striate.components.preprocess.result import PreprocessArtifact, PreprocessResult
from striate.configs.errors import InputError, StriateError
from striate.configs.schema import Preprocess

RESULT = "result.json"
RUNNERS = {"DaskRunner": "apache_beam.runners.dask.dask_runner.DaskRunner"}  # Beam knows the others by name
RecordIds = dict[str, dict[str, list[str]]]  # each record's example id, by split and shard


@dataclass
class _Shards:
    """The merged indexes of all shards."""

    ids: RecordIds = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, tuple[str, str]] = field(default_factory=dict)
    sizes: list[list[int]] = field(default_factory=list)  # of the training images


def preprocess(
    settings: Preprocess,
    image_size: int,
    data: IngestArtifact,
    out: Path,
    earlier: PreprocessArtifact | None = None,
    observer: Observer = SILENT,
    origins: dict[str, str] | None = None,
    tile_size: int = 0,
) -> PreprocessResult:
    """`earlier` must come from the same code and settings. Its shards are kept where all their examples remain.

    `origins` gives the URL that a local folder is a copy of; workers that use `staging` read from there.
    """
    task = data.result.task
    labels = data.result.labels
    # The display fields are not in this step's cache key. Only a detector's labels take the tiles' size.
    labels = labels.of(labels.classes, labels.encoding | {"tile_size": tile_size})
    (out / "index").mkdir()
    wanted = {example.id: example.split for example in read_examples(data)}
    origins = (origins or {}) if settings.staging else {}
    if data.result.has_deep_images and labels.pixels.low is None:
        trained = {example: split for example, split in wanted.items() if split == "train"}
        range_jobs = _write_jobs(data, trained, settings.shard_size, out, origins)
        labels = replace(labels, pixels=_with_range(labels.pixels, settings, range_jobs, out))
    encoding = digest([labels.classes, labels.encoding])
    kept = _reuse_shards(earlier, wanted, out) if earlier and earlier.result.encoding == encoding else []
    jobs = _write_jobs(data, wanted, settings.shard_size, out, origins)
    carried = colour.add(read_json(records.index_of(shard))["moments"] for shard in kept)

    def report() -> None:
        observer.progress(len(list((out / "index").glob("*.json"))) - len(kept), len(jobs), "shards")

    with polling(report):
        written = _run_beam(settings, jobs, out, shards.write_shard, (task, labels, image_size), colour.add)
    moments = colour.add([carried, written or colour.NO_PIXELS])
    written_shards = _name_shards([*kept, *(job.with_suffix(".shard") for job in jobs)], out)
    ids = written_shards.ids
    if all(ids.values()):
        _write_tfds_metadata(out, ids, tasks.reader_for(task).features, labels.classes)
    return PreprocessResult(
        task=task,
        labels=labels,
        encoding=encoding,
        image_size=image_size,
        shards={split: list(by_shard) for split, by_shard in ids.items()},
        reused_shards=len(kept),
        examples={split: len(set().union(*by_shard.values())) for split, by_shard in ids.items()},
        unreadable=written_shards.unreadable,
        remarks=written_shards.remarks,
        median_size=np.median(written_shards.sizes or [[0, 0]], axis=0).astype(int).tolist(),
        colour=colour.statistics(moments),
        learnt_from=digest([sorted(itertools.chain(*ids[split].values())) for split in ("train", "val")]),
    )


def _with_range(pixels: PixelFormat, settings: Preprocess, jobs: list[Path], out: Path) -> PixelFormat:
    """Measures the pixel range of the training images in a first pass, since encoding any image needs it."""
    extents = _run_beam(settings, jobs, out, shards.measure_ranges, (pixels.bands,), pixel_range.concatenate)
    return PixelFormat(pixels.bands, *pixel_range.common_range(extents)) if extents else pixels


def _run_beam(
    settings: Preprocess, jobs: list[Path], out: Path, work: Callable, arguments: tuple, combine: Callable
) -> Any:
    """Calls `work` on each job, leaves what that writes in `out`, and returns the combined results."""
    if not jobs:
        return None
    names = [job.name for job in jobs]
    staging = Store(f"{settings.staging}/{uuid.uuid4().hex}") if settings.staging else None
    folder = staging.url if staging else str(out)
    try:
        # The runner is always named, since Beam's default would download a binary.
        pipeline = beam.Pipeline(RUNNERS.get(settings.runner, settings.runner), PipelineOptions(settings.options))
    except (ImportError, ValueError) as error:
        raise InputError(
            f"Beam cannot start {settings.runner}: {error}", "Check preprocess.runner and its options."
        ) from None
    if staging:
        staging.upload(out, names, "")
        staging.write("index/empty", None)
    try:
        with pipeline:  # a linear pipeline with one leaf, the only kind that Dask runs
            _ = (
                pipeline
                | "Jobs" >> beam.Create(names)
                | "Work" >> beam.Map(work, folder, *arguments)
                | "Combine" >> beam.CombineGlobally(combine).without_defaults()
                | "Save" >> beam.Map(shards.save, f"{folder}/{RESULT}")
            )
        if staging:
            staging.download("", [name for name in staging.listing() if name.endswith((".shard", ".json"))], out)
    finally:
        if staging:
            staging.remove("")
    if not (out / RESULT).exists():
        raise StriateError(
            f"{settings.runner} wrote nothing to {folder}.", "Name a shared place with preprocess.staging."
        )
    result = read_json(out / RESULT)
    for path in [out / RESULT, *jobs]:
        path.unlink()
    return result


def _reuse_shards(earlier: PreprocessArtifact, wanted: dict[str, Any], out: Path) -> list[Path]:
    """Hard-links the shards that are still valid into `out`, and removes their examples from `wanted`."""
    kept: list[Path] = []
    for split, names in earlier.result.shards.items():
        # The smallest shard is rebuilt with the new examples, or nightly additions would pile up as tiny shards.
        indexes = {name: read_json(records.index_of(earlier.folder / name)) for name in names}
        for name in sorted(names, key=lambda name: len(indexes[name]["rows"]))[1:]:
            ids = {row[0] for row in indexes[name]["rows"]}
            if all(wanted.get(example) == split for example in ids):
                shard = out / f"{split}-kept{len(kept)}.shard"
                try:
                    os.link(earlier.folder / name, shard)
                except OSError:  # a file system without hard links
                    shutil.copyfile(earlier.folder / name, shard)
                write_json(records.index_of(shard), indexes[name] | {"unreadable": {}})
                kept.append(shard)
                for example in ids:
                    del wanted[example]
    return kept


def _write_jobs(
    data: IngestArtifact, wanted: dict[str, Any], shard_size: int, out: Path, origins: dict[str, str]
) -> list[Path]:
    jobs: list[Path] = []
    waiting: dict[Any, list[str]] = defaultdict(list)

    def flush(split: Any) -> None:
        jobs.append(out / f"{split}-{len(jobs)}.job")
        jobs[-1].write_text("\n".join(waiting.pop(split)))

    for example in read_examples(data):
        if example.id in wanted:
            for copy, url in origins.items():
                example.files = {role: path.replace(copy, url, 1) for role, path in example.files.items()}
            waiting[example.split].append(example.to_json())
            if len(waiting[example.split]) == shard_size:
                flush(example.split)
    for split in list(waiting):
        flush(split)
    return jobs


def _name_shards(written: list[Path], out: Path) -> _Shards:
    """Gives shards the names that TFDS expects, which hold their count, and gathers their indexes."""
    result = _Shards()
    ids: dict[str, dict[Path, list[str]]] = {split: {} for split in SPLITS}
    for shard in written:
        index = read_json(records.index_of(shard))
        if index["faults"]:
            raise StriateError(min(index["faults"]))
        if index["errors"]:
            raise InputError(min(index["errors"]))
        split = shard.name.partition("-")[0]
        result.unreadable.update(index["unreadable"])
        result.remarks.update(index["remarks"])
        if split == "train":
            result.sizes.extend(index["sizes"])
        if index["rows"]:
            ids[split][shard] = [row[0] for row in index["rows"]]
        else:
            shard.unlink()
    for split, by_shard in ids.items():
        result.ids[split] = {}
        for number, (shard, shard_ids) in enumerate(by_shard.items()):
            name = f"striate-{split}.tfrecord-{number:05}-of-{len(by_shard):05}"
            records.index_of(shard).rename(records.index_of(out / name))
            shard.rename(out / name)
            result.ids[split][name] = shard_ids
    return result


def _write_tfds_metadata(out: Path, ids: RecordIds, features: dict[str, records.Kind], classes: list[str]) -> None:
    lengths = {split: [len(shard_ids) for shard_ids in by_shard.values()] for split, by_shard in ids.items()}
    tfds.folder_dataset.write_metadata(
        data_dir=out,
        features={name: kind.tfds_feature(classes) for name, kind in (records.COMMON_FEATURES | features).items()},
        split_infos=[tfds.core.SplitInfo(split, counts, num_bytes=0) for split, counts in lengths.items()],
        check_data=False,
    )
