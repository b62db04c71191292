"""Times steps that `dump_step.py` wrote, on JAX's first device. Needs no TensorFlow.

Arguments are random numbers that are already on the device, so this leaves out input, launching from TensorFlow, and
any difference between TensorFlow's XLA and JAX's.

usage: python benchmarks/run_dumped_step.py STEPS FILE.mlir...
"""

import re
import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax.extend.backend import get_compile_options

jax.config.update("jax_enable_x64", True)
TYPES = {"f32": np.float32, "i32": np.int32, "i64": np.int64, "ui8": np.uint8, "i1": np.bool_}
device, random, steps = jax.devices()[0], np.random.default_rng(0), int(sys.argv[1])

for path in sys.argv[2:]:
    text, arguments = Path(path).read_text(), []
    for *shape, kind in (
        found.split("x") for found in re.findall(r"%arg\d+: tensor<(\w+)>", re.search("@main.*", text)[0])
    ):
        high = {"f32": 0.05, "ui8": 255}.get(kind, 2)
        arguments.append(jax.device_put(np.asarray(random.uniform(0, high, [*map(int, shape)]), TYPES[kind]), device))
    text = text.replace("mhlo.input_output_alias", "striate.unused")  # so that the same arguments serve again
    text = text.replace("mhlo.copy", "stablehlo.convert")  # JAX refuses the one; the other changes nothing either
    step, times = device.client.compile_and_load(text, [device], get_compile_options(1, 1)), []
    for _ in range(4):
        started = time.perf_counter()
        for _ in range(steps):
            results = step.execute(arguments)
        jax.block_until_ready(results)
        times.append(1000 * (time.perf_counter() - started) / steps)
    print(f"{Path(path).stem} on {device.device_kind}: {np.median(times[1:]):.2f} ms a step", flush=True)
