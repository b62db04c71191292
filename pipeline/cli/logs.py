"""Configures the libraries' logging for the CLI. The Python API leaves that to the caller."""

import logging
import os
import sys
import warnings

from striate.pipeline.engine.console import printable


def configure_logs(verbose: bool) -> None:
    """By default only errors show, and none from TensorFlow's native code, which reports a missing GPU as one."""
    if verbose:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
        logging.basicConfig(level=logging.INFO, stream=sys.stderr, format="%(levelname)s %(name)s: %(message)s")
    else:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore")
    logging.setLogRecordFactory(_SafeRecord)  # not a filter, since libraries bring handlers of their own


class _SafeRecord(logging.LogRecord):
    """A log record that redacts URI credentials from its message and traceback."""

    def getMessage(self) -> str:
        if self.exc_info and not self.exc_text:
            self.exc_text = printable(logging.Formatter().formatException(self.exc_info))
        return printable(super().getMessage())
