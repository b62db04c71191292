"""`striate serve`: answer HTTP requests with a model."""

import os
import socket
import sys
from pathlib import Path

import uvicorn

from striate.components.core.polling import polling
from striate.configs.errors import InputError
from striate.pipeline.serving.app import application
from striate.pipeline.serving.guard import LOOPBACK, Limits
from striate.pipeline.serving.slot import Slot
from striate.pipeline.store.workspace import DEFAULT, Workspace


def serve(
    model: str | Path,
    port: int = 8000,
    host: str = "127.0.0.1",
    workspace: str | Path = DEFAULT,
    tracking_uri: str | None = None,
    poll_seconds: float = 5,
    threads: int = 1,
    max_bytes: int = Limits.max_bytes,
    max_pixels: int = Limits.max_pixels,
    max_queue: int = Limits.max_queue,
) -> None:
    """Serves until interrupted. If STRIATE_TOKEN is set, it is required as a bearer token. `threads` is per request."""
    slot = Slot(model, Workspace(workspace, tracking_uri), threads)
    limits = Limits(max_bytes, max_pixels, max_queue, os.environ.get("STRIATE_TOKEN"), host in LOOPBACK)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host} port {port}: {error}.", "Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # otherwise each small response waits 40 ms
    address = f"http://{host}:{listener.getsockname()[1]}"
    print(f"Serving {slot.current.name} version {slot.current.version} at {address}", file=sys.stderr, flush=True)
    with polling(slot.refresh, poll_seconds):
        uvicorn.Server(uvicorn.Config(application(slot, limits), log_level="warning", access_log=False)).run([listener])
