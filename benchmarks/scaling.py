"""How ingest and preprocessing grow with the data, and what 1% of new images costs. Linux only.

The images are distinct 320 x 240 crops of the photos given.
usage: python benchmarks/scaling.py FOLDER_OF_PHOTOS
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from striate.components.data import images

SOURCES = [images.read(path).image.resize((480, 360)) for path in sorted(Path(sys.argv[1]).rglob("*.jpg"))[:500]]


def write(root, numbers):
    for number in numbers:
        (root / "data" / str(number % 10)).mkdir(parents=True, exist_ok=True)
        left, top = 20 * (number // len(SOURCES) % 9), 20 * (number // len(SOURCES) // 9)
        SOURCES[number % len(SOURCES)].crop((left, top, left + 320, top + 240)).save(
            root / "data" / str(number % 10) / f"{number}.jpg"
        )


def measure(title, root):
    command = [
        sys.executable,
        "-m",
        "striate.pipeline",
        "run",
        "classify",
        "data.path=data",
        "--until",
        "preprocess",
        "--json",
    ]
    process = subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    steps = json.load(process.stdout)["steps"]
    megabytes = os.wait4(process.pid, 0)[2].ru_maxrss / 1000
    print(f"{title}: {', '.join('{name} {seconds:.1f} s'.format(**step) for step in steps)}, peak {megabytes:.0f} MB")
    latest = max(root.glob("striate-runs/artifacts/ingest/*/examples.jsonl"), key=os.path.getmtime)
    return {row["id"]: row["split"] for row in map(json.loads, latest.read_text().splitlines())}


with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
    write(Path(small), range(2000))
    measure("2,000 images", Path(small))
    write(Path(large), range(20_000))
    before = measure("20,000 images", Path(large))
    write(Path(large), range(20_000, 20_200))
    after = measure("and 200 more", Path(large))
    print(f"{sum(after[name] != split for name, split in before.items())} images changed split")
