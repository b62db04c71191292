"""Small data sets and shared runs. Real data is looked for in a `shared/data` folder beside the checkout."""

import contextlib
import functools
import gc
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings
from PIL import Image

from striate.components.core.artifact import Artifact
from striate.components.ingest.step import ingest
from striate.configs.schema import Data, Preprocess

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
QUICK = ["model.backbone=lenet5", "model.weights=none", "data.image_size=16", "train.steps=20", "train.validations=2"]
QUICK += ["train.batch_size=8", "train.learning_rate=0.005", "train.precision=float32"]


@pytest.fixture(autouse=True)
def free_large_models(request):
    """A Keras model is a reference cycle, and Python's collector does not know that it holds gigabytes."""
    yield
    if request.node.get_closest_marker("slow"):
        gc.collect()


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("STRIATE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are absent; name their folder with STRIATE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def photos():
    """Writes noisy images of one colour a class, in class folders."""

    def write(root, count=12, classes=tuple(COLOURS), seed=0, size=(24, 20), suffix="png"):
        random = np.random.default_rng(seed)
        for name in classes:
            (root / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                pixels = random.normal(COLOURS.get(name, 128), 30, (size[1], size[0], 3)).clip(0, 255)
                Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{seed}-{number}.{suffix}")
        return root

    return write


@pytest.fixture(scope="session")
def quick():
    """Settings under which `classify` learns the colours in a moment."""
    return QUICK


@pytest.fixture(scope="session")
def ingested(tmp_path_factory):
    def run(path=None, task="classification", **data):
        folder = tmp_path_factory.mktemp("ingest")
        return Artifact(folder, "", ingest(task, Data(path=path, **data), folder))

    return run


@pytest.fixture(scope="session")
def preprocessed(tmp_path_factory):
    def run(data, image_size=32, earlier=None, **settings):
        from striate.components.preprocess.step import preprocess

        folder = tmp_path_factory.mktemp("preprocess")
        return Artifact(folder, "", preprocess(Preprocess(**settings), image_size, data, folder, earlier))

    return run


@pytest.fixture(scope="session")
def striate_command():
    """Runs the installed command in a process of its own."""

    def run(*words, cwd=None, env=None):
        command = [Path(sys.executable).with_name("striate"), *map(str, words)]
        return subprocess.run(
            command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=600
        )

    return run


@contextlib.contextmanager
def read_only(workspace):
    """Fails if a test has added to a shared workspace, which would make the others depend on their order."""

    def contents():
        return sorted(path for path in Path(workspace, "artifacts").rglob("*") if path.is_file())

    before = contents()
    yield
    assert contents() == before, f"a test wrote into {workspace}"


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Calls `make(folder)` in only one of pytest's processes. Each of them gets its result, and the folder."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def made(name, make):
        folder, kept = base / f"shared-{name}", base / f"shared-{name}.pickle"
        with FileLock(base / f"shared-{name}.lock"):
            if not kept.exists():
                folder.mkdir(exist_ok=True)
                kept.write_bytes(pickle.dumps(make(folder)))
        guards.enter_context(read_only(folder / "runs"))
        return pickle.loads(kept.read_bytes()), folder

    with contextlib.ExitStack() as guards:
        yield made


def run_in(root, recipe, data, *settings):
    from striate.pipeline import run

    return run(recipe, f"data.path={data}", f"workspace={root / 'runs'}", *settings)


@pytest.fixture(scope="session")
def colour_run(once, photos):
    """One finished classification run, for tests that only read it. Returns its result and its folder."""
    return once("colours", lambda root: run_in(root, "classify", photos(root / "data", 20), "name=colours", *QUICK))


@pytest.fixture(scope="session")
def scenes(once):
    from striate.components.data.samples import scenes

    return once("scenes", lambda folder: scenes.write(folder, 60))[1]


@pytest.fixture(scope="session")
def scene_runs(once, scenes):
    """The finished run of `segment` or `instances` on generated scenes, made when first asked for."""
    small = ["model.backbone=lenet5", "model.weights=none", "data.image_size=96", "train.validations=1"]
    lengths = {"segment": ["train.steps=60"], "instances": ["train.steps=100", "train.warmup_steps=5"]}

    @functools.cache
    def finished(recipe):
        return once(recipe, lambda root: run_in(root, recipe, scenes, *small, *lengths[recipe]))[0]

    return finished


@pytest.fixture(scope="session")
def pairs(once):
    from striate.components.data.samples import stereo_scenes

    return once("pairs", lambda folder: stereo_scenes.write(folder, 20))[1]


@pytest.fixture(scope="session")
def stereo_run(once, pairs):
    small = ["data.max_side=128", "data.image_size=64", "train.steps=50", "train.warmup_steps=5", "train.validations=1"]
    return once("stereo", lambda root: run_in(root, "stereo", pairs, *small))[0]


@pytest.fixture(scope="session")
def autoencoder_run(once, photos):
    """Learns red images, and is tested on red and blue. Returns its result and its folder."""

    def make(root):
        photos(root / "data/train", 60, ["red"])
        photos(root / "data/test", 8, ["red", "blue"], seed=1)
        return run_in(root, "autoencode", root / "data", "train.steps=40")

    return once("autoencoder", make)


@pytest.fixture(scope="session")
def anomaly_run(once):
    """Learns generated plates, and is tested on scratched and stained ones. Returns its result and its folder."""
    from striate.components.tasks.anomaly import synthetic

    def make(root):
        synthetic.write(root / "data", {"train/good": 30, "test/good": 10, "test/scratch": 5, "test/stain": 5})
        return run_in(root, "anomaly", root / "data", "data.image_size=160")

    return once("anomaly", make)


@pytest.fixture(scope="session")
def multilabel_run(once):
    """Learns which of its channels an image has lit. Returns its result and its folder."""

    def make(root):
        random = np.random.default_rng(0)
        rows = ["path,red,green,blue"]
        for number, flags in enumerate(random.integers(2, size=(120, 3))):
            pixels = random.normal(60 + 130 * flags, 30, (20, 24, 3)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(root / f"{number}.png")
            rows.append(f"{number}.png,{','.join(map(str, flags))}")
        (root / "labels.csv").write_text("\n".join(rows))
        return run_in(root, "multilabel", root / "labels.csv", *QUICK, "train.steps=60")

    return once("multilabel", make)


@pytest.fixture(scope="session")
def learner_for(ingested, preprocessed):
    """Builds a recipe's learner, from scratch, with the training records of a data set."""

    def build(recipe, path, *overrides, policy="float32"):
        from striate.components.data import records
        from striate.components.train.build import build_learner, setup_for
        from striate.configs.loader import load_config

        config = load_config(recipe, ["model.backbone=lenet5", "model.weights=none", "data.image_size=64", *overrides])
        shards = preprocessed(ingested(path, config.task, max_side=config.data.max_side), config.data.image_size)
        entries = records.entries(shards, "train")
        setup = setup_for(config, shards.result)
        return build_learner(setup, [entry.summary for entry in entries], policy), entries

    return build


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find


@pytest.fixture
def background():
    """Starts programs, waits for a port if one is named, and kills them with their children afterwards."""
    started = []

    def start(*command, port=None, env=None, **options):
        own = Path(sys.executable).parent / command[0]
        words = [str(word) for word in (own if own.exists() else command[0], *command[1:])]
        started.append(
            process := subprocess.Popen(
                words, env=os.environ | (env or {}), start_new_session=True, text=True, **options
            )
        )
        deadline = time.monotonic() + 120
        while port:
            assert process.poll() is None and time.monotonic() < deadline, f"{words} did not start"
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
                break
            time.sleep(0.1)
        return process

    yield start
    for process in started[::-1]:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def two_workers(free_port):
    """Gives each of two workers' environments, on fresh loopback ports."""

    def environments():
        cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
        return [
            {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})} for i in range(2)
        ]

    return environments


@pytest.fixture(scope="session")
def empty_workspace(tmp_path_factory):
    """To be copied, since MLflow takes over a second to create its store."""
    from striate.pipeline.store.workspace import Workspace
    from striate.pipeline.tracking.registry import Registry

    workspace = Workspace(tmp_path_factory.mktemp("empty"))
    with workspace.locked():
        Registry(workspace).client.search_registered_models()
    return workspace.root


@pytest.fixture
def project(tmp_path, photos, monkeypatch):
    """Runs `classify` on ./data in a fresh current folder, with further settings."""
    from striate.pipeline import run

    monkeypatch.chdir(tmp_path)
    photos(tmp_path / "data", 20)
    return lambda *settings, **options: run("classify", "data.path=data", *QUICK, *settings, **options)
