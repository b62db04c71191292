"""Logistic regression on a frozen DINOv2 at 224 pixels, fitted to DATA/train and scored on DATA/test."""

import time

import dinov2
import harness
import numpy as np
import torch
from harness import ARGS
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

SIDE, BATCH = 224, 32
network = dinov2.transformer(img_size=SIDE)


def embed(paths):
    """The class token beside the mean patch."""
    pixels = np.stack([Image.open(path).convert("RGB").resize((SIDE, SIDE)) for path in paths])
    with torch.inference_mode(), harness.fastest_precision():
        tokens = network.forward_features(dinov2.standardise(torch.from_numpy(pixels).permute(0, 3, 1, 2))).float()
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy()


train, test = (sorted((ARGS.data / split).glob("*/*.jpg")) for split in ("train", "test"))
started = time.monotonic()
embeddings = np.concatenate([embed(train[start : start + BATCH]) for start in range(0, len(train), BATCH)])
head = make_pipeline(StandardScaler(), LogisticRegression(C=0.05, max_iter=500))
head.fit(embeddings, [path.parent.name for path in train])
seconds = time.monotonic() - started
# Only the network is timed. NumPy's threads would fight PyTorch's if the head ran between its calls.
found, milliseconds = harness.predictions(lambda path: embed([path]), test)
harness.report(seconds, head.score(np.concatenate(found), [path.parent.name for path in test]), milliseconds)
