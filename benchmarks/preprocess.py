"""Striate's preprocessing against a plain Beam pipeline with a Map for each image. Both resize and measure colour.

The photos are taken as they are, and again enlarged to 1,024 pixels.
usage: python benchmarks/preprocess.py CLASS_FOLDERS [ROUNDS]
"""

import io
import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path

import apache_beam as beam
import numpy as np
from PIL import Image, ImageOps
from tensorflow_datasets.proto import tf_example_pb2

from striate.components.core.artifact import Artifact
from striate.components.data.dataset import read_examples
from striate.components.ingest.step import ingest
from striate.components.preprocess.step import preprocess
from striate.configs.schema import Data, Preprocess


def one_image(path):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    image = image.resize([round(side * 256 / min(image.size)) for side in image.size], Image.Resampling.BILINEAR)
    pixels, buffer, example = np.asarray(image).reshape(-1, 3) / 255, io.BytesIO(), tf_example_pb2.Example()
    image.save(buffer, "JPEG", quality=92)
    example.features.feature["image"].bytes_list.value.append(buffer.getvalue())
    return example.SerializeToString(), np.r_[len(pixels), pixels.sum(0), (pixels.T @ pixels).ravel()]


def plain(data, out):
    with beam.Pipeline("FnApiRunner", argv=[]) as pipeline:
        done = pipeline | beam.Create([example.path for example in read_examples(data)]) | beam.Map(one_image)
        _ = done | beam.Keys() | beam.io.WriteToTFRecord(str(out / "plain"))
        _ = done | beam.Values() | beam.CombineGlobally(sum)


def enlarged(source, target):
    for path in source.rglob("*.jpg"):
        (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        image = Image.open(path)
        image.resize([round(side * 1024 / max(image.size)) for side in image.size]).save(copy, quality=90)
    return target


logging.disable(logging.ERROR)
WAYS = {"plain Beam": plain, "Striate": lambda data, out: preprocess(Preprocess(), 224, data, out)}
with tempfile.TemporaryDirectory() as scratch:
    photos = Path(sys.argv[1]).absolute()
    for title, folder in {"as they are": photos, "at 1,024 px": enlarged(photos, Path(scratch, "large"))}.items():
        out, rates = Path(tempfile.mkdtemp(dir=scratch)), {way: [] for way in WAYS}
        data = Artifact(out, "", ingest("classification", Data(path=folder), out))
        for _ in range(int(sys.argv[2]) if sys.argv[2:] else 3):
            for way, work in WAYS.items():
                started = time.perf_counter()
                work(data, Path(tempfile.mkdtemp(dir=scratch)))
                rates[way].append(sum(data.result.examples.values()) / (time.perf_counter() - started))
        low, middle, high = np.quantile(np.divide(rates["Striate"], rates["plain Beam"]), [0, 0.5, 1])
        listed = ", ".join(f"{way} {statistics.median(found):.0f} images/s" for way, found in rates.items())
        print(f"{title}: {listed}; {middle:.2f} ({low:.2f} to {high:.2f}) x", flush=True)
