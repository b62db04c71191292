"""Fashion-MNIST (Zalando, MIT): LeNet-5 with the baselines, ResNet-20, and one-class anomaly detection."""

import argparse
import gzip
import statistics
from pathlib import Path

import numpy as np
from PIL import Image

from striate import pipeline

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("part", choices=["lenet", "resnet20", "anomalies"])
parser.add_argument("--source", type=Path, default="/usr/share/datasets/fashion-mnist", help="holds the idx files")
parser.add_argument("--out", type=Path, default="fashion", help="for the images and the workspace")
parser.add_argument("--classes", type=int, nargs="+", default=range(10), help="the ordinary ones, in turn")
ARGS = parser.parse_args()
IMAGES, WORKSPACE = ARGS.out.absolute() / "images", ARGS.out / "runs"


def unpack():
    for split, prefix in (("train", "train"), ("test", "t10k")):
        pixels, labels = (
            np.frombuffer(gzip.decompress((ARGS.source / f"{prefix}-{kind}-ubyte.gz").read_bytes()), np.uint8)
            for kind in ("images-idx3", "labels-idx1")
        )
        for number, (image, label) in enumerate(zip(pixels[16:].reshape(-1, 28, 28), labels[8:], strict=True)):
            (IMAGES / split / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(IMAGES / split / str(label) / f"{number}.png")


def classified(name, *settings, **options):
    data = [f"data.path={IMAGES}", "data.image_size=28", f"workspace={WORKSPACE}", f"name={name}"]
    result = pipeline.run("small_images", *data, *settings, **options)
    seconds = next(step.seconds for step in result.steps if step.name == "train")
    print(f"{name} {' '.join(settings)}: accuracy {result.metrics['accuracy']:.4f}, {seconds:.0f} s", flush=True)
    for row in result.baselines:
        print(f"{row['head']} on {row['features']}: accuracy {row['accuracy']:.4f}, {row['seconds']:.0f} s", flush=True)


def one_class(label):
    """The test split has all ten classes. Folders that training lacks count as anomalies."""
    if not (train := IMAGES.parent / f"only-{label}").exists():
        train.mkdir()
        (train / str(label)).symlink_to(IMAGES / "train" / str(label))
    data = [f"data.train={train}", f"data.test={IMAGES / 'test'}"]
    metrics = pipeline.run("autoencode", *data, f"workspace={WORKSPACE}", f"name=class-{label}").metrics
    print(f"class {label}: " + ", ".join(f"{name} {value:.3f}" for name, value in metrics.items()), flush=True)
    return metrics["auroc"]


if not IMAGES.exists():
    unpack()
if ARGS.part == "lenet":
    classified("lenet5", "model.backbone=lenet5", baselines=True)
elif ARGS.part == "resnet20":
    classified("resnet20", "train.minutes=19")
else:
    print(f"mean AUROC {statistics.fmean(map(one_class, ARGS.classes)):.3f}")
