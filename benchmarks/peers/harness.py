"""What the PyTorch peers share: arguments, precision, the training loop, and the line that they print."""

import argparse
import json
import re
import statistics
import time
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("data", type=Path)
parser.add_argument("--seed", type=int, default=0)
ARGS = parser.parse_args()
torch.manual_seed(ARGS.seed)

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
WARMUP_STEPS = 40
HAS_BFLOAT16 = bool(re.search(r"\b(avx512|amx)_bf16\b", Path("/proc/cpuinfo").read_text()))


def fastest_precision():
    """Where the processor lacks bfloat16, emulating it would weaken the peer."""
    return torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16)


def train(model, next_loss, steps, rate, clip=None):
    """AdamW, with a warm-up and a linear decay."""
    learning = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(learning, rate, weight_decay=0.02, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / WARMUP_STEPS, 1 - step / steps)
        optimiser.zero_grad()
        next_loss().backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(learning, clip)
        optimiser.step()
    model.eval()


def predictions(predict, paths):
    """Each file's result, and the median milliseconds from a file to it."""
    results, seconds = [], []
    with torch.inference_mode():
        for path in paths:
            before = time.perf_counter()
            results.append(predict(path))
            seconds.append(time.perf_counter() - before)
    return results, 1000 * statistics.median(seconds)


def report(seconds, score, milliseconds):
    print(json.dumps({"seconds": seconds, "score": float(score), "inference_ms": milliseconds}))
