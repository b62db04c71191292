"""Times steps that `dump_step.py` wrote, on JAX's first device. Needs no TensorFlow.

Arguments are already on the device, so this leaves out input, launching from TensorFlow, and
any difference between TensorFlow's XLA and JAX's.

usage: python benchmarks/run_dumped_step.py STEPS FILE.mlir...
"""

import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax.extend.backend import get_compile_options

jax.config.update("jax_enable_x64", True)
device, steps = jax.devices()[0], int(sys.argv[1])

for path in map(Path, sys.argv[2:]):
    text, saved = path.read_text(), np.load(path.with_suffix(".npz"))
    arguments = [jax.device_put(saved[f"arr_{number}"], device) for number in range(len(saved) - 1)]
    text = text.replace("mhlo.input_output_alias", "striate.unused")  # so that the same arguments serve again
    text = text.replace("mhlo.copy", "stablehlo.convert")  # JAX refuses the one; the other changes nothing either
    step, times = device.client.compile_and_load(text, [device], get_compile_options(1, 1)), []
    for _ in range(4):
        started = time.perf_counter()
        for _ in range(steps):
            results = step.execute(arguments)
        jax.block_until_ready(results)
        times.append(1000 * (time.perf_counter() - started) / steps)
    print(f"{path.stem} on {device.device_kind}: {np.median(times[1:]):.2f} ms a step")
    print(f"  loss and gradient norm {np.asarray(results[0])}, against {saved['expected']} in float32", flush=True)
