"""What this machine can do."""

import functools
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from striate.components.core import parallel
from striate.components.core.libraries import import_tensorflow

GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg")  # NVIDIA's driver, on Linux and under WSL
REFERENCE_FLOPS = 2.3e11  # of NumPy's float32 matrix product, on the two cores that `plan/costs.py` was measured on


@dataclass(frozen=True)
class Machine:
    cores: int
    has_bfloat16: bool
    has_gpu: bool

    @classmethod
    def here(cls) -> Self:
        return cls(parallel.THREADS, has_bfloat16(), has_gpu())

    def float32_speed(self) -> float:
        """How fast the CPU multiplies float32 matrices, as a multiple of the reference. This alone is measured."""
        return _matrix_flops() / REFERENCE_FLOPS


@functools.cache
def _matrix_flops() -> float:
    """The best of many short trials, since a busy moment can only slow one down."""
    tokens, kernel = np.ones((256, 384), np.float32), np.ones((384, 1536), np.float32)
    seconds = []
    for _ in range(50):
        before = time.perf_counter()
        tokens @ kernel
        seconds.append(time.perf_counter() - before)
    return 2 * len(tokens) * kernel.size / min(seconds)


def has_bfloat16() -> bool:
    """Whether the CPU has instructions for bfloat16. Without them it is emulated, and slower than float32."""
    processor = Path("/proc/cpuinfo")
    return processor.exists() and bool(re.search(r"\b(avx512|amx)_bf16\b", processor.read_text()))


def has_gpu() -> bool:
    """Whether TensorFlow can use a GPU. That takes seconds to import, so it is asked only if there is a driver."""
    if not any(Path(device).exists() for device in GPU_DEVICES):
        return False
    import_tensorflow()
    import tensorflow as tf

    return bool(tf.config.list_physical_devices("GPU"))
