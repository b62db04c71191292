"""Striate's preprocessing against a plain Beam pipeline with a Map for each image. Both resize and measure colour.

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

from striate.components.artifact import Artifact
from striate.components.dataset import read_examples
from striate.components.ingest import ingest
from striate.components.preprocess import preprocess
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


logging.disable(logging.ERROR)
WAYS = {"plain Beam": plain, "Striate": lambda data, out: preprocess(Preprocess(), 224, data, out)}
with tempfile.TemporaryDirectory() as scratch:
    data = Artifact(Path(scratch), "", ingest("classification", Data(path=Path(sys.argv[1]).absolute()), Path(scratch)))
    rates = {way: [] for way in WAYS}
    for _ in range(int(sys.argv[2]) if sys.argv[2:] else 3):
        for way, work in WAYS.items():
            started = time.perf_counter()
            work(data, Path(tempfile.mkdtemp(dir=scratch)))
            rates[way].append(sum(data.facts["examples"].values()) / (time.perf_counter() - started))
for way, found in rates.items():
    ratio = statistics.median(found) / statistics.median(rates["plain Beam"])
    print(f"{way}: {statistics.median(found):.0f} images/s ({min(found):.0f} to {max(found):.0f}), {ratio:.2f} x")
