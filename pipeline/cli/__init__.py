"""The `striate` command's entry point, and how failures become messages and exit codes."""

import atexit
import errno
import gc
import io
import os
import sys
import traceback

from striate.configs.errors import StriateError
from striate.pipeline.cli.arguments import build_parser


def main(argv: list[str] | None = None) -> int:
    if argv is None:  # run as a command, not called from Python
        os.environ["KERAS_BACKEND"] = "tensorflow"
        # The libraries hold millions of objects, so garbage collection takes seconds, both while running and at exit.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(arguments, "items") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.items += rest  # settings and files may also follow an option
    from striate.pipeline.cli.logs import configure_logs
    from striate.pipeline.engine.console import printable

    configure_logs(arguments.verbose)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may lack the letters of a class name
    try:
        return arguments.verb(arguments)
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from the last checkpoint.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (StriateError, OSError) as error:
        is_full = getattr(error, "errno", None) == errno.ENOSPC
        cure = "\nFree some space, as with `striate gc`, and run the same command." if is_full else ""
        print("error: " + printable(f"{error}{cure}").replace("\n", "\n       "), file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except Exception:
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        return 1
