import http.server
import json
import re
import shutil
import threading
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import pytest
from PIL import Image

from striate.components.data.dataset import read_examples
from striate.configs.errors import InputError
from striate.pipeline import cli, compare, predict, rollback, status, sweep
from striate.pipeline.tracking.secrets import redact


def test_the_registered_model_scores_what_the_run_reports(colour_run, ingested):
    result, root = colour_run
    session = onnxruntime.InferenceSession(result.onnx)
    metadata, examples = (
        session.get_modelmeta().custom_metadata_map,
        list(read_examples(ingested(root / "data"), "test")),
    )
    batch = np.stack([Image.open(example.path) for example in examples])
    probabilities = session.run(None, {"image": batch})[0]
    right = [
        json.loads(metadata["classes"])[row.argmax()] == example.target
        for row, example in zip(probabilities, examples, strict=True)
    ]
    assert np.mean(right) == result.metrics["accuracy"] > 0.9
    assert (metadata["run_id"], metadata["task"]) == (result.run_id, "classification")

    client = mlflow.MlflowClient(uri := f"sqlite:///{root}/runs/mlflow.db", uri)
    version, run = client.get_model_version_by_alias("colours", "champion"), client.get_run(result.run_id)
    np.testing.assert_allclose(
        mlflow.pyfunc.load_model(version.source).predict({"image": batch})["probabilities"], probabilities
    )
    assert (run.info.status, run.data.params["train.steps"], run.data.metrics["test_accuracy"]) == (
        "FINISHED",
        "20",
        np.mean(right),
    )
    assert [point.step for point in client.get_metric_history(result.run_id, "loss")] == list(range(1, 21))
    assert {"report.html", "config.yaml"} <= {file.path for file in client.list_artifacts(result.run_id)}
    assert set(re.findall(r'src="([^:]*):', Path(result.report).read_text())) == {"data"}


@pytest.fixture
def webhook():
    posts = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hunter2", posts
        server.shutdown()


def test_a_champions_life(project, quick, photos, webhook):
    hook = f"tracking.webhook={webhook[0]}"
    assert project(hook).status == "promoted"

    untrained = ["run", "classify", "data.path=data", *quick, "train.learning_rate=1e-9", hook]
    assert (cli.main(untrained), cli.main(untrained)) == (3, 3)
    compared = compare("classify@champion", "classify/2", out="compared.html")
    assert compared["settings"] == {"train.learning_rate": ["0.005", "1e-09"]}
    change = np.diff(compared["metrics"]["test_accuracy"])[0]
    assert compared["pairs"][0]["difference"] == pytest.approx(change) and change < 0
    assert Path(compared["pairs"][0]["worse"][0]["file"]).name in Path("compared.html").read_text()

    floored = project("gate.class_floors.red=1.01", hook)
    assert floored.reasons == [{"kind": "limit", "message": "recall of red is 1.000; the floor is 1.01."}]

    photos(Path("data"), 20, ["<script>"], seed=1)
    warm_start = ["model.weights=classify@champion", "train.steps=30", "export.triton=true", hook]
    warm_start.append("gate.tolerance=0.3")  # six test images cannot show more
    grown = project(*warm_start)
    assert (grown.status, grown.version) == ("promoted", 4)
    report = Path(grown.report).read_text()
    assert "share of images with &lt;script&gt;" in report and "<script>" not in report
    assert Path(grown.triton, "classify/4/model.onnx").read_bytes() == Path(grown.onnx).read_bytes()
    assert project(*warm_start).status == "unchanged"
    assert "test sets differ" in compare("classify/1", "classify/4")["pairs"][0]["text"]

    assert rollback("classify") == 1
    with pytest.raises(InputError, match="no champion before"):
        rollback("classify")
    (model,) = status()
    assert (model["champion"], [move["version"] for move in model["promotions"]]) == (1, [1, 4, 1])
    assert [run["status"] for run in model["runs"]] == ["promoted", "rejected", "rejected", "promoted"]

    with pytest.raises(InputError):
        project("data.path=missing", hook)
    assert [post["status"] for post in webhook[1]] == ["promoted", "rejected", "rejected", "promoted", "failed"]
    assert webhook[1][2]["text"] == f"{floored.decision}\nTo make it the champion, run: {floored.promote_command}"
    assert not [path for path in Path("striate-runs").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_the_champions_training_images_never_count_as_its_test_images(project, photos, ingested):
    project()
    for example in list(read_examples(ingested(Path("data").absolute()), "train")):
        Path("next/test", example.target).mkdir(parents=True, exist_ok=True)
        shutil.copy(example.path, Path("next/test", example.target))
    photos(Path("next/train"), 20, seed=5)
    assert "there is no fair comparison" in project("data.path=next").decision


def test_a_sweep_nests_its_trials_resumes_and_tests_only_the_best(project, quick):
    arguments = ("classify", "data.path=data", *quick)
    first = sweep(*arguments, vary=["train.learning_rate=1e-5..1e-2:log"], trials=2)
    second = sweep(*arguments, vary=["train.learning_rate=1e-5..1e-2:log"], trials=3)
    assert second["trials"][:2] == first["trials"]
    assert second["best"] == max(second["trials"], key=lambda trial: trial["val_score"] or 0)["settings"]
    client = mlflow.MlflowClient(f"sqlite:///{Path('striate-runs/mlflow.db').absolute()}")
    children = client.search_runs(
        client.get_experiment_by_name("classify").experiment_id, f"tags.mlflow.parentRunId = '{first['sweep_run_id']}'"
    )
    assert len(children) == 3
    assert {run.info.run_id for run in children if "test_accuracy" in run.data.metrics} == {
        first["result"].run_id,
        second["result"].run_id,
    }
    assert len(list(Path("striate-runs/artifacts/preprocess").iterdir())) == 1


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:hunter2@db/runs",
        "https://me:a@hunter2@host",
        "http://host/?a=1&token=hunter2",
        "--s3_secret_access_key=hunter2",
    ],
)
def test_credentials_are_removed(text):
    assert "hunter2" not in redact(f"could not reach {text} today")


def test_a_model_of_the_built_in_sample_never_replaces_a_real_champion(project):
    project()
    assert "built-in sample" in project("data.path=", "data.sample=true").reasons[-1]["message"]


def test_predicting_by_name_or_file_follows_every_change(project):
    def score(model):
        return next(predict(model, "data/red/0-0.png"))["top"]

    first, second = project(), project("train.steps=30", "gate.tolerance=0.5")
    assert score("classify@champion") == score("classify@champion") == score(second.onnx) != score(first.onnx)
    rollback("classify")
    assert score("classify@champion") == score(first.onnx)
    assert score(shutil.copy(first.onnx, "own.onnx")) != score(shutil.copy(second.onnx, "own.onnx"))
