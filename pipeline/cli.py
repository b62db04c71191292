"""The `striate` command. Each verb imports what it needs when it is called, so `--help` is instant."""

import argparse
import contextlib
import json
import os
import sys
import traceback
import warnings
from collections.abc import Callable

from striate.configs.errors import StriateError

REJECTED = 3


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(arguments, "items") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.items += rest  # settings and files may also follow an option
    from striate.pipeline.console import printable, silence_libraries

    silence_libraries()
    warnings.simplefilter("ignore")
    try:
        return arguments.verb(arguments)
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from the last checkpoint.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (StriateError, OSError) as error:
        print("error: " + printable(str(error)).replace("\n", "\n       "), file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except Exception:
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        return 1


def _run(arguments: argparse.Namespace) -> int:
    from striate.configs.loader import load_config
    from striate.pipeline.console import Console, summary
    from striate.pipeline.result import Result
    from striate.pipeline.runner import Run
    from striate.pipeline.secrets import redacted

    result = Result()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # whatever a library prints
            Run(
                load_config(arguments.config, arguments.items), Console(), result, arguments.until, arguments.dry_run
            ).execute()
    except BaseException as error:
        result.status, result.error = "failed", redacted(str(error) or type(error).__name__)
        raise
    finally:
        if arguments.json:
            print(json.dumps(result.as_json()))
    if not arguments.json:
        print(summary(result))
    return REJECTED if result.status == "rejected" else 0


def _predict(arguments: argparse.Namespace) -> int:
    from striate.pipeline.console import printable
    from striate.pipeline.prediction import Predictor
    from striate.pipeline.workspace import Workspace

    workspace, answered = Workspace(arguments.workspace, arguments.tracking_uri), 0
    predictor = Predictor(arguments.model, arguments.items, arguments.out, workspace)
    for result in predictor.results(arguments.annotations):
        answered += "error" not in result
        if "error" in result:
            print(printable(f"{result['file']} is unreadable: {result['error']}"), file=sys.stderr)
        if arguments.json:
            print(json.dumps(result))
        elif "error" not in result:
            print(printable(f"{result['file']}: {predictor.scorer.summary(result)}"))
    return 0 if answered else 2


def _init(arguments: argparse.Namespace) -> int:
    from striate.pipeline.starter import init

    path = init(arguments.folder, arguments.out, arguments.task)
    print(f"Wrote {path}. Next: striate run {path}")
    return 0


def _ui(arguments: argparse.Namespace) -> int:
    from striate.pipeline.viewer import ui

    return ui(arguments.workspace, arguments.tracking_uri, arguments.port)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "striate",
        description="From labelled images to a verified, registered ONNX model. Try: striate run digits",
        epilog="Exit codes: 0 promoted or unchanged, 1 failure, 2 bad config or data, 3 rejected, 4 workspace busy.",
    )
    verbs = parser.add_subparsers(required=True, metavar="VERB")

    def verb(
        name: str, action: Callable[[argparse.Namespace], int], text: str, *shared: str
    ) -> argparse.ArgumentParser:
        sub = verbs.add_parser(name, help=text, description=text)
        sub.set_defaults(verb=action)
        if "config" in shared:
            sub.add_argument("config", metavar="CONFIG", help="a YAML file, or a recipe such as digits or classify")
            sub.add_argument(
                "items", nargs="*", default=[], metavar="key=value", help="settings, such as data.path=photos"
            )
        if "model" in shared:
            sub.add_argument("model", metavar="MODEL", help="an .onnx file, NAME@alias or NAME/version")
        if "store" in shared:
            sub.add_argument("--workspace", default="striate-runs", metavar="DIR", help="default: %(default)s")
            sub.add_argument("--tracking-uri", metavar="URI", help="an MLflow store other than the workspace's")
        if "json" in shared:
            sub.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
        return sub

    sub = verb("run", _run, "train, export, evaluate and register a model", "config", "json")
    sub.add_argument("--until", metavar="STEP", help="stop after ingest, preprocess, train, export or evaluate")
    sub.add_argument("--dry-run", action="store_true", help="say which steps would run and why; change nothing")
    sub = verb("init", _init, "look at a data folder and write a commented config")
    sub.add_argument("folder", metavar="DIR")
    sub.add_argument("--out", default="striate.yaml", metavar="FILE", help="default: %(default)s")
    sub.add_argument("--task", help="by default, the task that the data looks like")
    sub = verb("predict", _predict, "apply a model to images", "model", "store", "json")
    sub.add_argument("items", nargs="+", metavar="IMAGE_OR_FOLDER")
    sub.add_argument("--out", metavar="DIR", help="write predictions.jsonl, predictions.csv and any pictures here")
    sub.add_argument("--annotations", metavar="FILE", help="a COCO file whose image ids coco_results.json should use")
    sub = verb("ui", _ui, "open MLflow's pages", "store")
    sub.add_argument("--port", type=int, default=5000, help="default: %(default)s")
    return parser
