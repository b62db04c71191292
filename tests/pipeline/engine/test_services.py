"""Against real servers on loopback: Dask, an S3 store, and MLflow on PostgreSQL."""

import getpass
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import fsspec
import mlflow
import pytest

from striate.components.core.storage import Store
from striate.components.data import records
from striate.configs.errors import StriateError, WorkspaceBusy
from striate.configs.loader import load_config
from striate.pipeline import gc
from striate.pipeline.engine.runner import Run
from striate.pipeline.store import remote


@pytest.fixture
def bucket(background, free_port, monkeypatch, tmp_path):
    background("moto_server", "-H", "127.0.0.1", "-p", port := free_port(), port=port, stderr=subprocess.DEVNULL)
    settings = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    for name, value in (
        settings | {"AWS_EC2_METADATA_DISABLED": "true", "XDG_CACHE_HOME": str(tmp_path / "first")}
    ).items():
        monkeypatch.setenv(name, value)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    fsspec.filesystem("s3").mkdir("bucket")
    return fsspec.filesystem("s3")


def shards_of(*settings):
    run = Run(load_config("classify", ["data.image_size=16", "preprocess.shard_size=8", *settings]), until="preprocess")
    run.execute()
    found = run.records
    return found.result.colour, [
        records.payload(e) for split in found.result.shards for e in records.entries(found, split)
    ]


def test_dask_workers_reading_object_storage_give_the_local_runners_shards(project, bucket, background, free_port):
    bucket.put("data", "bucket/data", recursive=True)
    quiet = {"stderr": subprocess.DEVNULL}
    background(
        "dask",
        "scheduler",
        "--host",
        "127.0.0.1",
        "--port",
        port := free_port(),
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        port=port,
        **quiet,
    )
    for _ in range(2):
        background(
            "dask",
            "worker",
            f"127.0.0.1:{port}",
            "--host",
            "127.0.0.1",
            "--no-nanny",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            cwd="/",
            **quiet,
        )
    options = f"preprocess.options=[--dask_client_address=127.0.0.1:{port}, --dask_partition_size=1]"
    on_dask = shards_of(
        "data.path=s3://bucket/data",
        "workspace=a",
        "preprocess.runner=DaskRunner",
        options,
        "preprocess.staging=s3://bucket/tmp",
    )
    assert on_dask == shards_of("data.path=data", "workspace=b")
    assert not bucket.find("bucket/tmp")


def test_a_run_on_object_storage_resumes_on_another_machine(project, bucket, quick, tmp_path, monkeypatch):
    bucket.put("data", "bucket/data", recursive=True)
    settings = [
        "data.path=s3://bucket/data",
        "workspace=s3://bucket/runs",
        f"tracking.uri=sqlite:///{tmp_path}/store.db",
    ]

    def terminate(history):
        if len(history) == 9:
            os.kill(os.getpid(), signal.SIGTERM)

    config = load_config("classify", [*quick, *settings])
    interrupted = Run(config, on_history=terminate)
    with pytest.raises(StriateError, match="signal"):
        interrupted.execute()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second"))
    lengths = []
    result = Run(config, on_history=lambda history: lengths.append(len(history))).execute()
    assert (result.status, result.run_id, result.steps[1].cached) == ("promoted", interrupted.result.run_id, True)
    assert lengths[0] > 9
    bucket.rm(bucket.find("bucket/data")[0])
    assert sum(project(*settings, until="ingest").examples.values()) == 59
    assert any(name.startswith("s3://") for name in gc("s3://bucket/runs", f"sqlite:///{tmp_path}/store.db"))


def test_a_lease_excludes_others_until_it_lapses(bucket):
    store = Store("s3://bucket/runs")
    with remote.lease(store), pytest.raises(WorkspaceBusy), remote.lease(store):
        pass
    store.write("striate.lease", {"holder": "crashed", "until": 0})
    with remote.lease(store):
        assert store.read("striate.lease")["holder"] != "crashed"


@pytest.fixture
def postgres(background, free_port):
    programs = next(Path("/usr/lib/postgresql").glob("*/bin"), None) or Path(shutil.which("initdb") or "absent").parent
    if not (programs / "initdb").exists():
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else getpass.getuser()  # it refuses to run as root
    options = {"cwd": "/", **({"user": user} if os.geteuid() == 0 else {})}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        shutil.chown(folder, user)
        subprocess.run(
            [programs / "initdb", "-D", folder, "-U", "me", "-A", "trust", "--no-sync"],
            check=True,
            capture_output=True,
            **options,
        )
        port = free_port()
        server = background(
            programs / "postgres", "-D", folder, "-F", "-h", "127.0.0.1", "-p", port, "-k", folder, port=port, **options
        )
        yield f"postgresql+psycopg2://me@127.0.0.1:{port}/postgres"
        server.send_signal(signal.SIGQUIT)
        server.wait()


def test_training_outlasts_an_mlflow_outage_and_its_curves_arrive_later(
    project, quick, postgres, background, free_port, tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    port = free_port()

    def start_server():
        words = [
            "--backend-store-uri",
            postgres,
            "--artifacts-destination",
            tmp_path / "files",
            "--port",
            port,
            "--workers",
            1,
        ]
        return background(
            "mlflow",
            "server",
            *words,
            port=port,
            env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stderr=subprocess.DEVNULL,
        )

    server, uri = start_server(), f"tracking.uri=http://me:hunter2@127.0.0.1:{port}"

    def kill_server(history):
        if len(history) == 5:
            os.killpg(server.pid, signal.SIGKILL)

    cut_off = Run(load_config("classify", ["data.path=data", *quick, uri]), on_history=kill_server)
    with pytest.raises(StriateError, match=r"MLflow at http://127\.0\.0\.1.*\n.*Finished steps are kept"):
        cut_off.execute()
    server.wait()
    start_server()
    result = project(uri)
    assert ([step.name for step in result.steps if not step.cached], result.status) == (["register"], "promoted")
    client = mlflow.MlflowClient(f"http://127.0.0.1:{port}")
    assert result.run_id == cut_off.result.run_id
    assert sorted(point.step for point in client.get_metric_history(result.run_id, "loss")) == list(range(1, 21))
    shown = [*capfd.readouterr(), str(client.get_run(result.run_id).data), cut_off.result.error]
    assert "hunter2" not in "".join([*shown, *(Path(path).read_text() for path in (result.report, result.config))])
