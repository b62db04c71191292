"""A light decoder on a frozen DINOv2's cached tokens, on CamVid's folders. The score is test mean IoU at full size."""

import time

import dinov2
import harness
import numpy as np
import torch
from dinov2 import STRIDE
from harness import ARGS
from PIL import Image
from torch import nn
from torch.nn import functional

CLASSES = 11  # the next value is unlabelled
CROP_CELLS, BATCH, STEPS = 14, 8, 700
random = np.random.default_rng(ARGS.seed)
network = dinov2.transformer(dynamic_img_size=True)
pyramid, scorer = dinov2.Pyramid(), nn.Conv2d(dinov2.WIDTH, CLASSES, 1)
model = nn.ModuleList([pyramid, scorer]).to(memory_format=torch.channels_last)


def photo(path):
    """[1, 3, H, W], with rows added up to a multiple of the stride."""
    pixels = dinov2.standardise(torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)[None])
    return functional.pad(pixels, (0, 0, 0, -pixels.shape[2] % STRIDE), mode="replicate")


def mask(path):
    labels = torch.from_numpy(np.array(Image.open(f"{path.parent}annot/{path.stem}.png"))).long()
    return functional.pad(labels, (0, 0, 0, -len(labels) % STRIDE), value=CLASSES)


def logits(images, tokens):
    with harness.fastest_precision():
        coarse = scorer(pyramid(images.contiguous(memory_format=torch.channels_last), tokens)[0])
    return functional.interpolate(coarse.float(), images.shape[2:], mode="bilinear")


def crop(index):
    """The same part of a photo, its tokens and its mask, mirrored half of the time."""
    top, left = (random.integers(side - CROP_CELLS + 1) for side in tokens.shape[2:])
    parts = [
        values[index, ..., unit * top : unit * (top + CROP_CELLS), unit * left : unit * (left + CROP_CELLS)]
        for values, unit in ((photos, STRIDE), (tokens, 1), (masks, STRIDE))
    ]
    parts[0] = random.uniform(0.75, 1.25) * parts[0] + random.uniform(-0.3, 0.3)
    return [part.flip(-1) for part in parts] if random.random() < 0.5 else parts


def next_loss():
    """Weighted cross-entropy and Dice."""
    images, maps, labels = map(torch.stack, zip(*map(crop, random.choice(len(photos), BATCH)), strict=True))
    scores = logits(images, maps)
    truth = functional.one_hot(labels, CLASSES + 1).permute(0, 3, 1, 2)
    predicted, truth = scores.softmax(1) * (1 - truth[:, CLASSES:]), truth[:, :CLASSES]
    dice = (2 * (predicted * truth).sum((0, 2, 3)) + 1) / ((predicted + truth).sum((0, 2, 3)) + 1)
    return functional.cross_entropy(scores, labels, class_weights, ignore_index=CLASSES) + 1 - dice.mean()


def predict(path):
    image = photo(path)
    return logits(image, dinov2.token_maps(network, image))[0].max(0).indices


paths = sorted((ARGS.data / "train").iterdir())
photos, masks = torch.cat([photo(path) for path in paths]), torch.stack([mask(path) for path in paths])
started = time.monotonic()
tokens = torch.cat([dinov2.token_maps(network, part) for part in photos.split(16)])
class_weights = masks.ravel().bincount()[:CLASSES] ** -0.25
harness.train(model, next_loss, STEPS, rate=5e-3)
seconds = time.monotonic() - started
paths = sorted((ARGS.data / "test").iterdir())
found, milliseconds = harness.predictions(predict, paths)
codes = torch.cat([(CLASSES * mask(path) + labels).ravel() for path, labels in zip(paths, found, strict=True)])
counts = codes.bincount(minlength=CLASSES**2)[: CLASSES**2].reshape(CLASSES, CLASSES)
harness.report(seconds, (counts.diag() / (counts.sum(0) + counts.sum(1) - counts.diag())).mean(), milliseconds)
