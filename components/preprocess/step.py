"""The preprocess step: a Beam pipeline that checks, resizes and shards every image, and measures colour."""

import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow_datasets as tfds
from apache_beam.options.pipeline_options import PipelineOptions

from striate.components import tasks
from striate.components.core.artifact import Artifact, Facts, digest, read_json, write_json
from striate.components.core.observer import SILENT, Observer
from striate.components.core.polling import polling
from striate.components.core.storage import Store
from striate.components.data import colour, pixel_range, records
from striate.components.data.dataset import SPLITS, Labels, read_examples
from striate.components.data.rasters import PixelFormat
from striate.components.preprocess import shards
from striate.configs.errors import InputError, StriateError
from striate.configs.schema import Preprocess

RESULT = "result.json"
RUNNERS = {"DaskRunner": "apache_beam.runners.dask.dask_runner.DaskRunner"}  # Beam knows the others by name


def preprocess(
    settings: Preprocess,
    image_size: int,
    data: Artifact,
    out: Path,
    earlier: Artifact | None = None,
    observer: Observer = SILENT,
    origins: dict[str, str] | None = None,
) -> Facts:
    """`earlier` must come from the same code and settings. Its shards are kept where all their examples remain.

    `origins` gives the URL that a local folder is a copy of; workers that use `staging` read from there.
    """
    task = data.facts["task"]
    labels = Labels(**data.facts["labels"])
    (out / "index").mkdir()
    wanted = {example.id: example.split for example in read_examples(data)}
    origins = (origins or {}) if settings.staging else {}
    if data.facts["has_deep_images"] and labels.pixels.low is None:
        trained = {example: split for example, split in wanted.items() if split == "train"}
        labels.encoding = labels.encoding | _with_range(
            labels.pixels, settings, _write_jobs(data, trained, settings.shard_size, out, origins), out
        )
    encoding = digest([labels.classes, labels.encoding])
    kept = _take_over(earlier, wanted, out) if earlier and earlier.facts["encoding"] == encoding else []
    jobs = _write_jobs(data, wanted, settings.shard_size, out, origins)
    carried = colour.add(read_json(records.index_of(shard))["moments"] for shard in kept)

    def report() -> None:
        observer.progress(len(list((out / "index").glob("*.json"))) - len(kept), len(jobs), "shards")

    with polling(report):
        written = _run_beam(settings, jobs, out, shards.write_shard, (task, labels, image_size), colour.add)
    moments = colour.add([carried, written or colour.NO_PIXELS])
    facts = _name_shards([*kept, *(job.with_suffix(".shard") for job in jobs)], out)
    if all(facts["examples"].values()):
        _write_tfds_metadata(out, facts.pop("lengths"), tasks.reading(task).FEATURES, labels.classes)
    return {
        **facts,
        "task": task,
        "classes": labels.classes,
        "label_encoding": labels.encoding,
        "image_size": image_size,
        "encoding": encoding,
        "colour": colour.statistics(moments),
        "reused_shards": len(kept),
    }


def _with_range(pixels: PixelFormat, settings: Preprocess, jobs: list[Path], out: Path) -> Facts:
    """A first pass, since no image can be stored until the range of all is known. Test images have no say."""
    extents = _run_beam(settings, jobs, out, shards.measure_ranges, (pixels.bands,), pixel_range.concatenate)
    return {"pixels": asdict(PixelFormat(pixels.bands, *pixel_range.common_range(extents)))} if extents else {}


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
        with pipeline:  # one chain with one leaf, because Dask runs no other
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


def _take_over(earlier: Artifact, wanted: dict[str, Any], out: Path) -> list[Path]:
    """Links the shards that are still right into `out`, and strikes their examples from `wanted`."""
    kept: list[Path] = []
    for split, names in earlier.facts["shards"].items():
        # The smallest shard is rebuilt along with new examples, or nightly additions would pile up as slivers.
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
    data: Artifact, wanted: dict[str, Any], shard_size: int, out: Path, origins: dict[str, str]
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


def _name_shards(written: list[Path], out: Path) -> Facts:
    """Gives shards the names that TFDS expects, which are known only once the empty ones are."""
    ids: dict[str, dict[Path, list[str]]] = {split: {} for split in SPLITS}
    unreadable = {}
    remarks = {}
    sizes: list[list[int]] = []
    for shard in written:
        index = read_json(records.index_of(shard))
        if index["faults"]:
            raise StriateError(min(index["faults"]))
        if index["errors"]:
            raise InputError(min(index["errors"]))
        unreadable.update(index["unreadable"])
        remarks.update(index["remarks"])
        sizes += index["sizes"] if shard.name.startswith("train") else []
        if index["rows"]:
            ids[shard.name.partition("-")[0]][shard] = [row[0] for row in index["rows"]]
        else:
            shard.unlink()
    names: dict[str, list[str]] = {split: [] for split in SPLITS}
    for split, members in ids.items():
        for number, shard in enumerate(members):
            names[split].append(f"striate-{split}.tfrecord-{number:05}-of-{len(members):05}")
            records.index_of(shard).rename(records.index_of(out / names[split][-1]))
            shard.rename(out / names[split][-1])
    lengths = {split: [len(rows) for rows in members.values()] for split, members in ids.items()}
    return {
        "shards": names,
        "lengths": lengths,
        "examples": {split: len(set().union(*members.values())) for split, members in ids.items()},
        "unreadable": unreadable,
        "remarks": remarks,
        "median_size": np.median(sizes or [[0, 0]], axis=0).astype(int).tolist(),
        "learnt_from": digest(
            [sorted(row for rows in ids[split].values() for row in rows) for split in ("train", "val")]
        ),
    }


def _write_tfds_metadata(
    out: Path, lengths: dict[str, list[int]], kinds: dict[str, records.Kind], classes: list[str]
) -> None:
    features = tfds.features
    by_kind = {
        "text": features.Text,
        "image": features.Image,
        "mask": lambda: features.Image(shape=(None, None, 1), dtype=np.uint8),
        "depth": lambda: features.Image(shape=(None, None, 1), dtype=np.uint16),
        "label": lambda: features.ClassLabel(names=classes),
        "integers": lambda: features.Sequence(np.int64),
        "floats": lambda: features.Sequence(np.float32),
    }
    tfds.folder_dataset.write_metadata(
        data_dir=out,
        features={name: by_kind[kind]() for name, kind in {"id": "text", "image": "image", **kinds}.items()},
        split_infos=[tfds.core.SplitInfo(split, counts, num_bytes=0) for split, counts in lengths.items()],
        check_data=False,
    )
