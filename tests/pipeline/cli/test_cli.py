import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from striate.configs.loader import load_config
from striate.pipeline import cli, run
from striate.pipeline.store.workspace import Workspace

# Reports every connection, listening socket and name look-up that Python code makes.
WATCHED = """
import sys
events = ("socket.connect", "socket.bind", "socket.getaddrinfo")
def watch(event, args):
    if event in events and "::1" not in str(args):  # urllib3 binds to ::1 to learn whether there is IPv6
        print("NETWORK", event, args, file=sys.__stderr__)
sys.addaudithook(watch)
from striate.pipeline.cli import main
sys.exit(main())
"""


def test_the_first_command_works_quietly_and_offline(tmp_path, striate_command):
    first = subprocess.run(
        [sys.executable, "-c", WATCHED, "run", "digits", "--json"], cwd=tmp_path, capture_output=True, text=True
    )
    result = json.loads(first.stdout)
    assert (first.returncode, result["status"], result["version"]) == (0, "promoted", 1)
    assert result["metrics"]["accuracy"] >= 0.97
    assert sum(result["examples"].values()) == 1797
    assert {line[:11].strip() for line in first.stderr.splitlines()} == {
        "",
        *(step["name"] for step in result["steps"]),
    }
    again = striate_command("run", result["config"], cwd=tmp_path)
    assert (again.returncode, again.stdout.splitlines()[0]) == (0, "unchanged: digits version 1")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["clasify"], "Did you mean classify?"),
        (["classify"], "Add data.path=FOLDER"),
        (["classify", "data.path=nowhere"], "nowhere, which does not exist"),
        (["digits", "train.epoch=1"], "Did you mean train.epochs?"),
        (["digits", "model.backbone=resnet19"], "Did you mean resnet18?"),
        (["digits", "model.weights=imagenet"], "Add model.weights=none"),
        (["digits", "gate.floors.acuracy=0.9"], "not a metric"),
    ],
)
def test_bad_input_exits_2_with_a_cure_before_any_work(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["run", "--json", *words]) == 2
    out, err = capsys.readouterr()
    assert json.loads(out)["status"] == "failed"
    assert err.startswith("error: ") and message in err and len(err.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_an_unreachable_hub_is_a_short_message(tmp_path, photos, striate_command, free_port):
    env = {
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
    }
    failed = striate_command("run", "classify", f"data.path={photos(tmp_path / 'data')}", cwd=tmp_path, env=env)
    assert failed.returncode == 1
    assert "cannot be downloaded" in failed.stderr and "model.weights=FILE" in failed.stderr
    assert "Traceback" not in failed.stderr


def test_a_second_run_on_a_busy_workspace_exits_4(tmp_path, striate_command):
    with Workspace(tmp_path / "striate-runs").locked():
        assert striate_command("run", "digits", cwd=tmp_path).returncode == 4


def test_init_writes_a_config_for_the_task_that_the_data_looks_like(tmp_path, photos, scenes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos(tmp_path / "my: photos #1")
    assert cli.main(["init", "my: photos #1"]) == 0
    assert load_config("striate.yaml").data.path == tmp_path / "my: photos #1"
    assert "3 classes: blue, green, red" in Path("striate.yaml").read_text()
    assert cli.main(["init", str(scenes)]) == 2  # it would overwrite the file
    assert cli.main(["init", str(scenes), "--out", "b.yaml"]) == 0
    assert load_config("b.yaml").task == "instances"


def test_predict_lists_unreadable_files_and_keeps_names_inert(colour_run, tmp_path, monkeypatch, capsys):
    root = colour_run[1]
    monkeypatch.chdir(tmp_path)
    shutil.copy(root / "data/red/0-0.png", "=SUM(A1).png")
    Path("broken.jpg").write_text("no")
    words = [
        "predict",
        "colours@champion",
        "broken.jpg",
        "=SUM(A1).png",
        "--workspace",
        str(root / "runs"),
        "--json",
        "--out",
        "o",
    ]
    assert cli.main(words) == 0
    broken, red = map(json.loads, capsys.readouterr().out.splitlines())
    assert ("error" in broken, red["label"]) == (True, "red")
    rows = list(csv.DictReader(Path("o/predictions.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["file"], row["label"]) for row in rows] == [("broken.jpg", ""), ("'=SUM(A1).png", "red")]


def test_ui_serves_the_workspaces_store(colour_run, background, free_port):
    import urllib.request

    background("striate", "ui", "--workspace", colour_run[1] / "runs", "--port", port := free_port(), port=port)
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/2.0/mlflow/registered-models/search") as answer:
        assert [model["name"] for model in json.load(answer)["registered_models"]] == ["colours"]


def test_predict_never_writes_over_a_users_file(colour_run, tmp_path):
    image = shutil.copy(colour_run[1] / "data/red/0-0.png", tmp_path)
    assert cli.main(["predict", colour_run[0].onnx, image, "--out", str(tmp_path)]) == 2


def test_verbose_shows_the_libraries_logs(striate_command, photos, quick, tmp_path):
    words = ["run", "classify", f"data.path={photos(tmp_path / 'data')}", *quick, "--until", "preprocess", "--json"]
    quiet = striate_command(*words, "workspace=a", cwd=tmp_path)
    verbose = striate_command(*words, "workspace=b", "--verbose", cwd=tmp_path)
    assert "apache_beam" not in quiet.stderr and "INFO apache_beam" in verbose.stderr
    assert json.loads(verbose.stdout)["status"] == "stopped"


def test_run_applies_overrides_to_a_config_object(photos, quick, tmp_path):
    config = load_config(
        "classify", [f"data.path={photos(tmp_path / 'data')}", f"workspace={tmp_path / 'runs'}", *quick]
    )
    run(config, "train.steps=5", until="train")
    (manifest,) = tmp_path.glob("runs/artifacts/train/*/manifest.json")
    assert (json.loads(manifest.read_text())["facts"]["steps"], config.train.steps) == (5, 20)
