"""Striate's default recipes and their PyTorch peers in turn, on the same data and machine.

Striate is given a little less time than the peer took. On the next night it has 1% more images, and much less time.
Each result is kept in --out as it arrives, so the same command goes on where it was interrupted.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from striate.components.core.artifact import read_json
from striate.components.tasks.predictor import open_predictor


class Race(NamedTuple):
    data: str
    metric: str
    settings: list[str]  # what Striate must be told of the data
    next_share: float | None = None  # of the peer's time, for the next night
    new_images: str = ""  # a pattern of the training images, of which the first night lacks every hundredth


RACES = {
    "classify": Race("flowers", "accuracy", [], 0.25, "train/*/*.jpg"),
    "segment": Race("camvid", "mean_iou", ["data.ignore_label=11"], 0.5, "train/*.jpg"),
    "instances": Race("car_parts", "mask_ap", []),
}
MARGIN = 0.95  # `train.minutes` is an estimate, and may run a little over
TIMED_IMAGES = 50


def peer(recipe, seed):
    script = Path(__file__).parent / "peers" / f"{recipe}.py"
    return _printed([ARGS.peer_python, script, ARGS.data / RACES[recipe].data, "--seed", seed])


def striate(recipe, seed, seconds, is_next_night):
    race = RACES[recipe]
    data = ARGS.out / f"{recipe}-data"
    shutil.copytree(ARGS.data / race.data, data, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for path in sorted(data.glob(race.new_images))[50::100] if race.next_share and not is_next_night else ():
        path.unlink()
        (data / "trainannot" / f"{path.stem}.png").unlink(missing_ok=True)
    settings = [f"data.path={data}", f"workspace={ARGS.out / f'{recipe}-{seed}'}", f"seed={seed}", *race.settings]
    settings += [f"train.minutes={MARGIN * seconds / 60}", "gate.promote=false", "--json"]
    result = _printed([sys.executable, "-m", "striate.pipeline", "run", recipe, *settings])
    model = Path(result["onnx"])
    predictor = open_predictor(model)
    times = []
    for row in read_json(model.with_name("test_results.json"))[:TIMED_IMAGES]:
        before = time.perf_counter()
        predictor.describe(predictor.predict(predictor.decode(Path(row["file"]).read_bytes())))
        times.append(1000 * (time.perf_counter() - before))
    steps = {step["name"]: step["seconds"] for step in result["steps"]}
    return {
        "seconds": steps.pop("features") + steps.pop("train"),
        "score": result["metrics"][race.metric],
        "inference_ms": statistics.median(times),
        "other_seconds": sum(steps.values()),
        "network": result["network"] | {"int8": model.with_name("model.float32.onnx").exists()},
    }


def _printed(command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout)


def kept(name, measure, *arguments):
    if not (path := ARGS.out / f"{name}.json").exists():
        path.write_text(json.dumps(measure(*arguments)))
    return read_json(path)


def spread(values, digits):
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f}" + (f" ({low:.{digits}f} to {high:.{digits}f})" if len(values) > 1 else "")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="holds flowers/, camvid/ and car_parts/")
parser.add_argument("--peer-python", required=True, help="has what benchmarks/peers/requirements.txt lists")
parser.add_argument("--out", type=Path, default=Path("race"))
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--recipes", nargs="+", default=list(RACES), choices=list(RACES))
ARGS = parser.parse_args()
ARGS.out.mkdir(exist_ok=True)
print("| Data | Side | Training, s | Test score | Inference, ms | Other steps, s | Network |")
for recipe in ARGS.recipes:
    sides = {"peer": [], "Striate": [], "Striate, next night": []}
    for seed in range(ARGS.seeds):
        sides["peer"].append(rival := kept(f"{recipe}-{seed}-peer", peer, recipe, seed))
        sides["Striate"].append(kept(f"{recipe}-{seed}-first", striate, recipe, seed, rival["seconds"], False))
        if share := RACES[recipe].next_share:
            again = kept(f"{recipe}-{seed}-next", striate, recipe, seed, share * rival["seconds"], True)
            sides["Striate, next night"].append(again)
    for side, runs in filter(lambda item: item[1], sides.items()):
        columns = (("seconds", 1), ("score", 3), ("inference_ms", 1), ("other_seconds", 0))
        cells = [spread([run[key] for run in runs], digits) if key in runs[0] else "" for key, digits in columns]
        print(f"| {RACES[recipe].data} | {side} | {' | '.join(cells)} | {runs[0].get('network', '')} |", flush=True)
