"""Nights of a scheduled classifier in under a second each, with a model whose every answer is known beforehand.

An image says in its first pixel what it truly shows and how hard it is. A stand-in for training and export writes an
ONNX look-up table that is right on every image below a chosen difficulty. All other steps are the product's own.
"""

import contextlib
import io
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import mlflow
import numpy as np
import onnx
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from striate.components.core import version_files
from striate.components.data import images, records
from striate.components.train.result import TrainResult
from striate.pipeline import cli
from striate.pipeline.store.cache import CacheKey

PETS = {"cat": 0, "dog": 1, "eel": 2, "fox": 3}
STORE = "store.db"  # for workspaces that share one
THINGS, LEVELS = 8, 1000  # what an image can show, and its degrees of difficulty


class Killed(BaseException):
    """Stands for SIGKILL."""


def picture(thing, difficulty, seed=0):
    pixels = np.random.default_rng([thing, difficulty, seed]).integers(0, 256, (8, 8, 3), np.uint8)
    pixels[0, 0] = thing, *divmod(difficulty, 256)
    return Image.fromarray(pixels)


def write(folder, things, count, seed=0, start=0):
    """`things` maps class names to what they show. Each class's difficulties are spread evenly."""
    for name, thing in things.items():
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            difficulty = start + number * (LEVELS - start) // count
            picture(thing, difficulty, seed).save(Path(folder, name, f"{seed}-{number}.png"))


def train(setup, shards, out, *_):
    """Names each thing as most of its training images do, and is right below the difficulty `train.steps`."""
    classes = shards.result.labels.classes
    votes = Counter()
    for entry in records.entries(shards, "train"):
        votes[images.decode(records.stored_views(entry, ["image"])[0]).image.getpixel((0, 0))[0], entry.summary] += 1
    table = np.zeros((THINGS, LEVELS, len(classes)), np.float32)
    for thing in range(THINGS):
        label = max(range(len(classes)), key=lambda label: votes[thing, label])
        table[thing, : setup.train.steps, label] = 1
        table[thing, setup.train.steps :, (label + 1) % len(classes)] = 1
    table *= 1 - setup.seed / 1000  # other weights, with the same answers
    stored = {"task": "classification", "classes": classes, "model": setup.model.model_dump()}
    safetensors.numpy.save_file({"table": table}, out / "weights.safetensors", {"setup": json.dumps(stored)})
    return TrainResult(weights=version_files.weights_digest(out), seconds=0)


def export(settings, labels, trained, shards, out):
    table = safetensors.numpy.load_file(trained.folder / "weights.safetensors")["table"]
    constants = {"zero": np.int64(0), "places": np.float32([LEVELS, 256, 1]), "table": np.concatenate(table)}
    nodes = [
        helper.make_node("Gather", ["image", "zero"], ["row"], axis=1),
        helper.make_node("Gather", ["row", "zero"], ["pixel"], axis=1),
        helper.make_node("Cast", ["pixel"], ["digits"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["digits", "places"], ["code"]),
        helper.make_node("Cast", ["code"], ["index"], to=TensorProto.INT64),
        helper.make_node("Gather", ["table", "index"], ["probabilities"]),
    ]
    graph = helper.make_graph(
        nodes,
        "table",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", "H", "W", 3])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["N", len(labels.classes)])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    described = {"task": "classification", "classes": json.dumps(labels.classes), "details": '{"image_size": 16}'}
    helper.set_model_props(model, {"striate_format": "1", **described})
    onnx.save(model, out / "model.onnx")


def install(monkeypatch):
    monkeypatch.setattr("striate.components.train.step.train", train)
    monkeypatch.setattr("striate.components.export.step.export", export)
    monkeypatch.setattr("striate.pipeline.tracking.promotions.CLAIM_SECONDS", 0.2)
    # Drawing charts would take most of a night.
    monkeypatch.setattr(
        "striate.components.tasks.classification.evaluation.ClassificationEvaluator.sections", lambda *_: []
    )


@dataclass
class Outcome:
    code: int
    printed: str

    def __getitem__(self, key):
        return json.loads(self.printed)[key]

    @property
    def kinds(self):
        return [reason["kind"] for reason in self["reasons"]]


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        code = cli.main([str(word) for word in words])
    return Outcome(code, printed.getvalue())


def settings(skill):
    """`skill` is the accuracy that the model will have."""
    network = ["model.backbone=lenet5", "model.weights=none", "data.image_size=16"]
    return ["classify", "name=pets", "data.path=data", *network, f"train.steps={round(skill * LEVELS)}"]


def night(skill, *more):
    return command("run", *settings(skill), *more, "--json")


def client(database="striate-runs/mlflow.db"):
    return mlflow.MlflowClient(uri := f"sqlite:///{Path(database).absolute()}", uri)


def champion(database="striate-runs/mlflow.db"):
    """Its version, as MLflow itself gives it."""
    models = client(database).search_registered_models() if Path(database).exists() else []
    return int(models[0].aliases.get("champion", 0)) or None if models else None


def splits(workspace="striate-runs"):
    """Each file's split in the workspace's last run."""
    key = CacheKey(**json.loads(Path(workspace, "latest/pets.json").read_text())["ingest"]).digest
    listing = Path(workspace, "artifacts/ingest", key, "examples.jsonl")
    return {row["files"]["image"]: row["split"] for row in map(json.loads, listing.read_text().splitlines())}


@contextlib.contextmanager
def killed_at(monkeypatch, should_die):
    """Kills the run at the first write to MLflow's registry for which `should_die(method)` holds.

    Nothing is written afterwards, as nothing would be after SIGKILL.
    """
    is_dead = False

    def guarded(name, method):
        def call(*arguments, **options):
            nonlocal is_dead
            if is_dead := is_dead or should_die(name):
                raise Killed
            return method(*arguments, **options)

        return call

    with monkeypatch.context() as patched, contextlib.suppress(Killed):
        for name in dir(mlflow.MlflowClient):
            if name.startswith(("create_", "set_", "update_", "delete_")) and "model" in name:
                patched.setattr(mlflow.MlflowClient, name, guarded(name, getattr(mlflow.MlflowClient, name)))
        yield
