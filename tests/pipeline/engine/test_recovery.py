import errno
import json
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from striate.components.train import weights
from striate.pipeline import cli, status


def weights_in(workspace):
    (path,) = Path(workspace).glob("artifacts/train/*/weights.safetensors")
    return {name: value.tobytes() for name, value in weights.read(path)[0].items()}


def latest_checkpoint(workspace):
    return max(
        (int(path.stem.partition("-")[2]) for path in Path(workspace).glob("artifacts/train/*/checkpoint-*")), default=0
    )


@pytest.mark.slow
def test_a_full_disk_fails_clearly_and_leaves_the_champion(project, quick, monkeypatch, capsys):
    project()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr("os.fsync", full)
        assert cli.main(["run", "classify", "data.path=data", *quick, "seed=1"]) == 1
    assert "No space left on device" in capsys.readouterr().err
    assert (status()[0]["champion"], status()[0]["runs"][0]["status"]) == (1, "failed")
    assert project("seed=1").version == 2


@pytest.mark.slow
def test_two_workers_that_are_killed_resume_to_the_weights_of_undisturbed_ones(project, quick, background, two_workers):
    def start(workspace):
        words = ["run", "classify", "data.path=data", *quick, "train.steps=60", "train.checkpoint_seconds=0"]
        return [
            background("striate", *words, f"workspace={workspace}", "--until", "train", env=env)
            for env in two_workers()
        ]

    calm = start("calm")
    hurt = start("hurt")
    while latest_checkpoint("hurt") < 5:
        assert hurt[0].poll() is None
        time.sleep(0.01)
    for process in hurt:
        process.kill()
    assert [process.wait() for process in hurt] == [-signal.SIGKILL] * 2
    assert latest_checkpoint("hurt") < 60
    assert [process.wait(400) for process in (*calm, *start("hurt"))] == [0] * 4
    assert weights_in("hurt") == weights_in("calm")


@pytest.mark.slow
def test_two_workers_resume_after_one_is_killed(project, quick, background, two_workers):
    def start(workspace):
        words = [
            "run",
            "classify",
            "data.path=data",
            *quick,
            "train.steps=150",
            "train.checkpoint_seconds=0",
            "train.stall_seconds=90",
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return [
            background("striate", *words, f"workspace={workspace}", "--json", env=env, **pipes) for env in two_workers()
        ]

    def outcomes(processes):
        return [
            (json.loads(process.communicate(timeout=400)[0])["status"], process.returncode) for process in processes
        ]

    calm, (chief, worker) = start("calm"), start("hurt")
    while latest_checkpoint("hurt") < 10:
        assert chief.poll() is None, chief.stderr.read()
        time.sleep(0.02)
    worker.kill()
    assert "Another worker died" in chief.communicate(timeout=400)[1]
    assert chief.returncode == 1
    assert outcomes(calm) == outcomes(start("hurt")) == [("promoted", 0), ("stopped", 0)]
    assert weights_in("hurt") == weights_in("calm")
    assert [run["version"] for run in status(workspace="hurt")[0]["runs"]] == [1]
    assert outcomes(start("hurt")) == [("unchanged", 0), ("stopped", 0)]


@pytest.mark.slow
def test_killed_twenty_times_a_run_ends_as_an_undisturbed_one(project, quick, background, photos):
    photos(Path("data"), 1500, seed=1)
    words = [
        "run",
        "classify",
        "data.path=data",
        *quick,
        "train.steps=1500",
        "train.checkpoint_seconds=0.3",
        "train.ema=0.9",
    ]
    moments = random.Random(0)
    calm = background("striate", *words, "workspace=calm", "--json", stdout=subprocess.PIPE)
    seconds = {step["name"]: step["seconds"] for step in json.loads(calm.communicate()[0])["steps"]}
    kills = 0
    for step, count in {"ingest": 2, "preprocess": 3, "train": 7, "export": 2, "evaluate": 2, "register": 4}.items():
        for share in sorted(moments.uniform(0.05, 0.9) for _ in range(count)):
            process = background("striate", *words, "workspace=hurt", stderr=subprocess.PIPE)
            next((line for line in process.stderr if line.startswith(step)), None)
            if step == "train":  # by progress, since each attempt resumes and the machine's load varies
                while latest_checkpoint("hurt") < share * 1500 and process.poll() is None:
                    time.sleep(0.01)
            else:
                time.sleep(share * seconds[step])
            process.kill()
            kills += process.wait() == -9
    assert background("striate", *words, "workspace=hurt").wait() == 0
    assert kills >= 18
    assert weights_in("hurt") == weights_in("calm")
    (model,) = status(workspace="hurt")
    assert (model["champion"], [run["version"] for run in model["runs"]]) == (1, [1])
