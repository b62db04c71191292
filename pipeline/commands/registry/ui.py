"""`striate ui`: MLflow's own pages, on loopback."""

import os
import subprocess
import sys
import threading
import webbrowser
from pathlib import Path

from striate.pipeline.store.workspace import DEFAULT, Workspace
from striate.pipeline.tracking.secrets import redact


def ui(workspace: str | Path = DEFAULT, tracking_uri: str | None = None, port: int = 5000) -> int:
    """Serves until interrupted, and returns the server's exit code. A tracking server is just opened."""
    place = Workspace(workspace, tracking_uri)
    place.require_store()
    is_remote = place.tracking_uri.startswith(("http://", "https://"))
    address = redact(place.tracking_uri) if is_remote else f"http://127.0.0.1:{port}"
    print(f"MLflow is at {address}", flush=True)
    if sys.stdout.isatty():
        threading.Timer(0 if is_remote else 6, webbrowser.open, [address]).start()
    if is_remote:
        return 0
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # Passed in the environment, since a password on a command line is visible to everyone on the machine.
    settings = {"MLFLOW_BACKEND_STORE_URI": place.tracking_uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command += [
        "--no-serve-artifacts",
        "--default-artifact-root",
        str(place.root / "mlflow"),
        "--uvicorn-opts",
        "--log-level warning",
    ]
    return subprocess.run(command, env=os.environ | settings).returncode
