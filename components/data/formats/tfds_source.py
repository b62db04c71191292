"""TensorFlow Datasets, unpacked to image files and a manifest so that they are read like any other data."""

import csv
from pathlib import Path

import tensorflow_datasets as tfds

from striate.components.data.dataset import Finding
from striate.components.data.splits import split_named
from striate.configs.errors import InputError


def unpack(source: str, folder: Path) -> list[Finding]:
    try:
        builder = tfds.builder_from_directory(source) if Path(source).is_absolute() else tfds.builder(source)
        if not builder.is_prepared():
            builder.download_and_prepare()
    except Exception as error:  # a data set's own builder can raise anything
        raise InputError(
            f"data.tfds={source} cannot be loaded: {str(error).strip().splitlines()[0][:200]}",
            "Give a catalogue name, or the prepared folder that holds dataset_info.json.",
        ) from None
    image_key, label_key = _keys(builder.info, source)
    names = builder.info.features[label_key].names
    findings = []
    folder.mkdir(parents=True)
    with (folder / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        manifest = csv.writer(file)
        manifest.writerow(["path", "label", "split"])
        for name in builder.info.splits:
            if not (split := split_named(name)) and len(builder.info.splits) > 1:
                findings.append(Finding("unused_split", f"Left out the split {name!r} of {source}."))
                continue
            records = builder.as_dataset(split=name, decoders={image_key: tfds.decode.SkipDecoding()})
            for index, record in enumerate(records.as_numpy_iterator()):
                if record[label_key] >= 0:  # hidden test labels are -1
                    image = Path(
                        name, str(index // 1000), f"{index}.{'png' if record[image_key][0] == 0x89 else 'jpg'}"
                    )
                    (folder / image).parent.mkdir(parents=True, exist_ok=True)
                    (folder / image).write_bytes(record[image_key])
                    manifest.writerow([image, names[record[label_key]], split or ""])
    return findings


def _keys(info: tfds.core.DatasetInfo, source: str) -> list[str]:
    keys = []
    for kind, usual in ((tfds.features.Image, "image"), (tfds.features.ClassLabel, "label")):
        candidates = [key for key, feature in info.features.items() if isinstance(feature, kind)]
        candidates = [key for key in candidates if key in (info.supervised_keys or (usual,))] or candidates
        if len(candidates) != 1:
            raise InputError(
                f"data.tfds={source} has {len(candidates)} features of type {kind.__name__}.",
                "Choose a data set with one image and one class label.",
            )
        keys += candidates
    return keys
