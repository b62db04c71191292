"""What the PyTorch peers share: arguments, a clock, precision, and the line that they print."""

import argparse
import json
import math
import re
import statistics
import time
from pathlib import Path

import timm
import torch

parser = argparse.ArgumentParser()
parser.add_argument("data", type=Path)
parser.add_argument("seconds", type=float)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--borrow", action="store_true", help="use Striate's backbone, frozen stages and higher rates")
ARGS = parser.parse_args()
torch.manual_seed(ARGS.seed)

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
HAS_BFLOAT16 = bool(re.search(r"\b(avx512|amx)_bf16\b", Path("/proc/cpuinfo").read_text()))


def fastest_precision():
    """Where the processor lacks bfloat16, emulating it would weaken the peer."""
    return torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16)


def backbone(frozen_blocks, **options):
    if not ARGS.borrow:
        return timm.create_model("resnet18.tv_in1k", pretrained=True, **options)
    model = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True, **options)
    timm.utils.freeze(model, ["conv_stem", "bn1", *(f"blocks.{index}" for index in range(frozen_blocks))])
    return model


def cosine(done):
    return min(done / 0.1 + 0.01, 0.5 + 0.5 * math.cos(math.pi * done))


def train(optimiser, schedule, batches, loss_of, clip=None):
    """Updates until the budget is spent. `schedule` maps the share done to a multiple of each group's rate."""
    peaks, started, steps = [group["lr"] for group in optimiser.param_groups], time.monotonic(), 0
    while (done := (time.monotonic() - started) / ARGS.seconds) < 1:
        for group, peak in zip(optimiser.param_groups, peaks, strict=True):
            group["lr"] = peak * schedule(done)
        optimiser.zero_grad()
        loss_of(next(batches)).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_([p for group in optimiser.param_groups for p in group["params"]], clip)
        optimiser.step()
        steps += 1
    return {"steps": steps, "seconds": time.monotonic() - started}


def predictions(predict, paths):
    """Each file's result, and the median milliseconds from a file to it."""
    results, seconds = [], []
    with torch.inference_mode():
        for path in paths:
            before = time.perf_counter()
            results.append(predict(path))
            seconds.append(time.perf_counter() - before)
    return results, 1000 * statistics.median(seconds)


def report(training, score, milliseconds):
    print(json.dumps({**training, "score": float(score), "inference_ms": milliseconds}))
