"""An ImageNet network with skips fused at stride 4, on CamVid's folders. The score is test mean IoU at full size."""

import harness
import numpy as np
import torch
from harness import ARGS
from PIL import Image
from torch import nn
from torch.nn import functional

CLASSES, CROP, WIDTH = 11, 224, 64  # the value after the last class is unlabelled
MEAN, STD = (torch.tensor(values)[:, None, None] for values in (harness.MEAN, harness.STD))
random = np.random.default_rng(ARGS.seed)
body = harness.backbone(2, features_only=True, out_indices=[1, 2, 3, 4])
skips = nn.ModuleList(nn.Conv2d(channels, WIDTH, 1) for channels in body.feature_info.channels())
head = nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, 1, 1), nn.BatchNorm2d(WIDTH), nn.ReLU(), nn.Conv2d(WIDTH, CLASSES, 1))
model = nn.ModuleList([body, skips, head]).to(memory_format=torch.channels_last)


def photo(path):
    return torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)


def mask(path):
    return torch.from_numpy(np.array(Image.open(f"{path.parent}annot/{path.stem}.png"))).long()


def logits(images):
    with harness.fastest_precision():
        maps = body(((images / 255 - MEAN) / STD).contiguous(memory_format=torch.channels_last))
        fused = skips[3](maps[3])
        for level in (2, 1, 0):
            fused = skips[level](maps[level]) + functional.interpolate(fused, maps[level].shape[2:], mode="bilinear")
        coarse = head(fused)
    return functional.interpolate(coarse.float(), images.shape[2:], mode="bilinear")


def crop(pair):
    top, left = (random.integers(side - CROP) for side in pair[1].shape)
    parts = [values[..., top : top + CROP, left : left + CROP] for values in pair]
    return [part.flip(-1) for part in parts] if random.random() < 0.5 else parts


def batch():
    crops = [crop(pairs[index]) for index in random.choice(len(pairs), 8)]
    return [torch.stack(parts) for parts in zip(*crops, strict=True)]


pairs = [(photo(path), mask(path)) for path in sorted((ARGS.data / "train").iterdir())]
training = harness.train(
    torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 2e-3 if ARGS.borrow else 5e-4, fused=True),
    lambda done: min(done / 0.05 + 0.01, (1 - done) ** 0.9),
    iter(batch, None),
    lambda parts: functional.cross_entropy(logits(parts[0]), parts[1], ignore_index=CLASSES),
)
model.eval()
paths = sorted((ARGS.data / "test").iterdir())
found, milliseconds = harness.predictions(lambda path: logits(photo(path)[None])[0].max(0).indices, paths)
codes = torch.cat([(CLASSES * mask(path) + labels).ravel() for path, labels in zip(paths, found, strict=True)])
counts = codes.bincount(minlength=CLASSES**2)[: CLASSES**2].reshape(CLASSES, CLASSES)
harness.report(training, (counts.diag() / (counts.sum(0) + counts.sum(1) - counts.diag())).mean(), milliseconds)
