"""How often the anomaly detector flags good images, and how well it finds defects, over repeated draws of its images.

The good images of both splits are pooled. Each draw fits the memory to some of them, and scores all the others.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from striate.components.data import images
from striate.components.tasks.anomaly import memory
from striate.components.tasks.learner import Setup
from striate.components.train import weights
from striate.components.train.build import build_learner
from striate.configs.loader import load_config

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="in MVTec AD's layout")
parser.add_argument("--counts", type=int, nargs="+", default=[4, 20, 80], help="of the images that are remembered")
parser.add_argument("--draws", type=int, default=10)
parser.add_argument("--image-size", type=int, default=320)
args = parser.parse_args()

config = load_config("anomaly", ["model.backbone=dinov2_small"])
sections = {name: getattr(config, name) for name in ("model", "augment", "train")}
setup = Setup(task="anomaly", classes=[], image_size=args.image_size, seed=0, **sections)
paths = [*sorted(args.data.glob("train/good/*")), *sorted(args.data.glob("test/*/*"))]
is_good = np.array([path.parent.name == "good" for path in paths])
features = None
print("| Remembered | False alarms | Image AUROC |")
for count in args.counts:
    learner = build_learner(setup, [None] * count)
    weights.load(learner, weights.published_file("dinov2_small"))
    features = features or list(learner.features(np.asarray(images.read(path).image) for path in paths))
    false_alarms, aurocs = [], []
    for seed in range(args.draws):
        chosen = np.random.default_rng(seed).permutation(np.flatnonzero(is_good))[:count]
        memory.fit(learner.model, [features[index] for index in chosen], seed)
        others = np.setdiff1d(range(len(paths)), chosen)
        scores = np.array([memory.score(learner.model, features[index]) for index in others])
        false_alarms.append(np.mean(scores[is_good[others]] > 1))
        aurocs.append(roc_auc_score(~is_good[others], scores))
    cells = [f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})" for values in (false_alarms, aurocs)]
    print(f"| {count} | {' | '.join(cells)} |", flush=True)
