"""Imports TensorFlow and Keras, and checks that they are set up as Striate needs."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from pathlib import Path

from striate.configs.errors import InputError

BACKEND_CURE = "Set KERAS_BACKEND=tensorflow before Keras is imported, or use the `striate` command."


def import_tensorflow() -> None:
    """The caller's choice of Keras backend is never changed, so another one is an error."""
    if (backend := os.environ.get("KERAS_BACKEND") or "tensorflow") == "tensorflow":
        with _native_banner_hidden():
            importlib.import_module("tensorflow")
            backend = importlib.import_module("keras").backend.backend()
    if backend != "tensorflow":
        raise InputError(f"Keras is set to the backend {backend}, but Striate trains on TensorFlow.", BACKEND_CURE)


@contextlib.contextmanager
def _native_banner_hidden() -> Iterator[None]:
    """Hides what TensorFlow writes to stderr before its log level applies, unless TF_CPP_MIN_LOG_LEVEL is 0."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "0") == "0":
        yield
        return
    saved_stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as devnull:
            os.dup2(devnull.fileno(), 2)
        yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)
