"""Striate and its PyTorch peers in turn, on the same data: Striate is given under half of the peers' training time.

Each result is kept in --out as it arrives, so the same command goes on where it was interrupted.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from striate.components.core.artifact import read_json
from striate.components.tasks.evaluator import open_evaluator

# By recipe: the data's folder, the peer's training seconds, and what Striate must be told of the data.
RACES = {
    "classify": ("flowers", 60, []),
    "segment": ("camvid", 600, ["data.ignore_label=11"]),
    "instances": ("car_parts", 600, []),
}
SHARE = 0.45  # of the peer's time; `train.minutes` is an estimate, and may run a little over
PEER, BORROWER, STRIATE = "peer", "peer with Striate's backbone", "Striate"


def peer(recipe, data, seconds, seed, *more):
    script = Path(__file__).parent / "peers" / f"{recipe}.py"
    return _printed([ARGS.peer_python, script, data, seconds, "--seed", seed, *more])


def striate(recipe, data, seconds, seed):
    settings = [f"data.path={data}", f"train.minutes={SHARE * seconds / 60}", f"seed={seed}", *RACES[recipe][2]]
    settings += [f"workspace={ARGS.out / f'{recipe}-{seed}'}", "--json"]
    result = _printed([sys.executable, "-m", "striate.pipeline", "run", recipe, *settings])
    model = Path(result["onnx"])
    training = read_json(next((ARGS.out / f"{recipe}-{seed}").glob("artifacts/train/*/manifest.json")))["facts"]
    evaluator = open_evaluator(model)
    predictor = evaluator.predictor
    times = []
    for row in read_json(model.with_name("test_results.json")):
        before = time.perf_counter()
        predictor.describe(predictor.predict(predictor.decode(Path(row["file"]).read_bytes())))
        times.append(1000 * (time.perf_counter() - before))
    return {
        "steps": training["steps"],
        "seconds": training["seconds"],
        "score": result["metrics"][evaluator.main_metric],
        "inference_ms": statistics.median(times),
        "other_steps": {step["name"]: step["seconds"] for step in result["steps"] if step["name"] != "train"},
    }


def _printed(command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout)


def spread(values, digits):
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f}" + (f" ({low:.{digits}f} to {high:.{digits}f})" if len(values) > 1 else "")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="holds flowers/, camvid/ and car_parts/")
parser.add_argument("--peer-python", required=True, help="has what benchmarks/peers/requirements.txt lists")
parser.add_argument("--out", type=Path, default=Path("race"))
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--borrowed-seeds", type=int, default=3, help="for the peer with Striate's backbone")
parser.add_argument("--max-seconds", type=float, default=600, help="a cap on the peers' training time")
parser.add_argument("--recipes", nargs="+", default=list(RACES), choices=list(RACES))
ARGS = parser.parse_args()
ARGS.out.mkdir(exist_ok=True)
results = {recipe: {PEER: [], STRIATE: [], BORROWER: []} for recipe in ARGS.recipes}
for seed in range(ARGS.seeds):
    for recipe, sides in results.items():
        entry = (recipe, ARGS.data.absolute() / RACES[recipe][0], min(RACES[recipe][1], ARGS.max_seconds), seed)
        for number, side in enumerate(list(sides)[: 2 + (seed < ARGS.borrowed_seeds)]):
            if not (kept := ARGS.out / f"{recipe}-{entry[2]:g}s-seed{seed}-side{number}.json").exists():
                found = striate(*entry) if side == STRIATE else peer(*entry, *["--borrow"] * (side == BORROWER))
                kept.write_text(json.dumps(found))
            sides[side].append(read_json(kept))

print("| Recipe | Side | Training, s | Test score | Inference, ms | Striate's share of the time | Inference ratio |")
for recipe, sides in results.items():
    for side, runs in filter(lambda item: item[1], sides.items()):
        cells = [
            spread([run[key] for run in runs], n) for key, n in (("seconds", 0), ("score", 3), ("inference_ms", 1))
        ]
        pairs = list(zip(sides[STRIATE], runs, strict=False))
        shares = [ours["seconds"] / theirs["seconds"] for ours, theirs in pairs]
        ratios = [theirs["inference_ms"] / ours["inference_ms"] for ours, theirs in pairs]
        cells += ["", ""] if side == STRIATE else [spread(shares, 2), spread(ratios, 1)]
        print(f"| {recipe} | {side} | {' | '.join(cells)} |")
for recipe, sides in results.items():
    steps = [run["other_steps"] for run in sides[STRIATE]]
    each = ", ".join(f"{name} {statistics.median(run[name] for run in steps):.1f}" for name in steps[0])
    print(f"{recipe}: every step but training took {spread([sum(run.values()) for run in steps], 1)} s ({each})")
