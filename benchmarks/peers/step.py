"""PyTorch's ResNet training step: channels last, and bfloat16 where the hardware has it. Prints images a second.

usage: step.py NETWORK BATCH SIDE STEPS [cuda] [compiled]
"""

import re
import sys
import time
from pathlib import Path

import torch
import torchvision

name, (batch, side, steps) = sys.argv[1], map(int, sys.argv[2:5])
device = "cuda" if "cuda" in sys.argv else "cpu"
is_narrow = device == "cuda" or bool(re.search(r"\b(avx512|amx)_bf16\b", Path("/proc/cpuinfo").read_text()))
torch.backends.cudnn.benchmark = True
model = torchvision.models.get_model(name, num_classes=10).to(device, memory_format=torch.channels_last)
optimiser = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
pixels = torch.randint(256, (batch, side, side, 3), dtype=torch.uint8, device=device).permute(0, 3, 1, 2)
labels = torch.arange(batch, device=device) % 10
forward = torch.compile(model) if "compiled" in sys.argv else model


def train(count):
    for _ in range(count):
        with torch.autocast(device, torch.bfloat16, enabled=is_narrow):
            loss = torch.nn.functional.cross_entropy(forward(pixels / 255), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    loss.item()


train(max(2, steps // 4))
started = time.perf_counter()
train(steps)
print(batch * steps / (time.perf_counter() - started))
