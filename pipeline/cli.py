"""The `striate` command. Each verb imports what it needs when it is called, so `--help` is instant."""

import argparse
import contextlib
import errno
import io
import json
import os
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path

from striate.configs.errors import InputError, StriateError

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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may lack the letters of a class name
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
        is_full = getattr(error, "errno", None) == errno.ENOSPC
        cure = "\nFree some space, as with `striate gc`, and run the same command." if is_full else ""
        print("error: " + printable(f"{error}{cure}").replace("\n", "\n       "), file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except Exception:
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        return 1


def _run(arguments: argparse.Namespace) -> int:
    from striate.configs.loader import load_config
    from striate.pipeline.console import summary
    from striate.pipeline.result import Result
    from striate.pipeline.runner import Run
    from striate.pipeline.secrets import redacted

    result = Result()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # whatever a library prints
            Run(load_config(arguments.config, arguments.items), result, arguments.until, arguments.dry_run).execute()
    except BaseException as error:
        result.status, result.error = "failed", redacted(str(error) or type(error).__name__)
        raise
    finally:
        if arguments.json:
            print(json.dumps(result.as_json()))
    if not arguments.json:
        print(summary(result))
    return REJECTED if result.status == "rejected" else 0


def _check(arguments: argparse.Namespace) -> int:
    from striate.components.dataset import Finding
    from striate.pipeline.checker import check
    from striate.pipeline.console import listing, printable

    with contextlib.redirect_stdout(sys.stderr):
        found = check(arguments.config, *arguments.items, embeddings=not arguments.no_embeddings)
    findings = [Finding(**finding) for finding in found["findings"]]
    if arguments.json:
        print(json.dumps(found))
    elif found["report"]:
        counts = ", ".join(f"{count} {split}" for split, count in found["examples"].items())
        lines = listing([finding for finding in findings if finding.kind != "error"], 10)
        print(
            printable(
                "\n".join(
                    [
                        *lines,
                        f"{len(found['classes'])} classes; {counts}; {len(findings)} findings",
                        f"report  {found['report']}",
                    ]
                )
            )
        )
    if findings and findings[0].kind == "error":
        raise InputError(findings[0].message)
    return 0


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


def _serve(arguments: argparse.Namespace) -> int:
    from striate.pipeline.serving.app import serve

    serve(**{name: value for name, value in vars(arguments).items() if name != "verb" and value is not None})
    return 0


def _status(arguments: argparse.Namespace) -> int:
    from striate.pipeline.console import aligned, printable
    from striate.pipeline.housekeeping import status

    models = status(arguments.name, arguments.workspace, arguments.tracking_uri)
    if arguments.json:
        print(json.dumps(models))
    for model in [] if arguments.json else models:
        print(printable(f"{model['name']}: champion {model['champion'] or 'none'}"))
        rows = [["", "started", "status", "version", "test", "run"]]
        for run in model["runs"]:
            score = f"{run['metric']} {run['value']:.3f}" if run["value"] is not None else "-"
            rows.append(["", run["started"], run["status"], str(run["version"] or "-"), score, run["run_id"]])
        print(aligned(rows))
        for move in model["promotions"][-5:]:
            print(f"  {move['time'][:16]}Z  version {move['version']} became champion: {move['reason']}")
    return 0


def _compare(arguments: argparse.Namespace) -> int:
    from striate.pipeline.comparison import compare, table
    from striate.pipeline.console import aligned, printable

    out = arguments.out or Path(tempfile.mkdtemp(prefix="striate-"), "comparison.html")
    result = compare(*arguments.items, out=out, workspace=arguments.workspace, tracking_uri=arguments.tracking_uri)
    verdicts = printable("\n".join(pair["text"] for pair in result["pairs"]))
    print(
        json.dumps(result | {"report": str(out)})
        if arguments.json
        else f"{aligned(table(result))}\n\n{verdicts}\nreport  {out}"
    )
    return 0


def _sweep(arguments: argparse.Namespace) -> int:
    from striate.pipeline.console import summary
    from striate.pipeline.search import sweep

    with contextlib.redirect_stdout(sys.stderr):
        found = sweep(arguments.config, *arguments.items, vary=arguments.vary, trials=arguments.trials)
    print(json.dumps(found | {"result": found["result"].as_json()}) if arguments.json else summary(found["result"]))
    return REJECTED if found["result"].status == "rejected" else 0


def _rollback(arguments: argparse.Namespace) -> int:
    from striate.pipeline.housekeeping import rollback

    version = rollback(arguments.name, arguments.to, arguments.workspace, arguments.tracking_uri)
    print(f"{arguments.name}@champion is version {version}.")
    return 0


def _gc(arguments: argparse.Namespace) -> int:
    from striate.pipeline.housekeeping import gc

    removed = gc(arguments.workspace, arguments.tracking_uri, arguments.dry_run)
    print(
        f"{'Would remove' if arguments.dry_run else 'Removed'} {len(removed)} cached steps, "
        f"{sum(removed.values()) / 1e6:.1f} MB."
    )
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
    sub = verb("check", _check, "audit the data; train nothing", "config", "json")
    sub.add_argument("--no-embeddings", action="store_true", help="skip the search for wrong labels, the slow part")
    sub = verb("init", _init, "look at a data folder and write a commented config")
    sub.add_argument("folder", metavar="DIR")
    sub.add_argument("--out", default="striate.yaml", metavar="FILE", help="default: %(default)s")
    sub.add_argument("--task", help="by default, the task that the data looks like")
    sub = verb("predict", _predict, "apply a model to images", "model", "store", "json")
    sub.add_argument("items", nargs="+", metavar="IMAGE_OR_FOLDER")
    sub.add_argument("--out", metavar="DIR", help="write predictions.jsonl, predictions.csv and any pictures here")
    sub.add_argument("--annotations", metavar="FILE", help="a COCO file whose image ids coco_results.json should use")
    sub = verb(
        "serve", _serve, "answer HTTP requests with a model; set STRIATE_TOKEN to require a token", "model", "store"
    )
    sub.add_argument("--port", type=int, help="default: 8000")
    sub.add_argument("--host", help="default: 127.0.0.1")
    sub.add_argument("--threads", type=int, help="cores for each request; default 1, which gives most throughput")
    sub.add_argument("--poll-seconds", type=float, help="how often to look for a new model; default: 5")
    for limit, text in (("bytes", "in a body"), ("pixels", "in an image"), ("queue", "of requests in hand")):
        sub.add_argument(f"--max-{limit}", type=int, metavar="N", help=f"the limit on the {limit} {text}")
    sub = verb("status", _status, "show recent runs, the champion and its history", "store", "json")
    sub.add_argument("name", nargs="?", metavar="NAME")
    sub = verb("compare", _compare, "set runs or versions side by side; the first is the baseline", "store", "json")
    sub.add_argument("items", nargs="+", metavar="MODEL", help="NAME@alias, NAME/version, a run id, or NAME")
    sub.add_argument("--out", metavar="FILE", help="where to write the HTML page")
    sub = verb("sweep", _sweep, "search for good settings, then register the best", "config", "json")
    sub.add_argument("--vary", action="append", required=True, metavar="KEY=VALUES", help="a,b,c or low..high[:log]")
    sub.add_argument("--trials", type=int, default=10, help="default: %(default)s")
    sub = verb("rollback", _rollback, "make the previous champion the champion again", "store")
    sub.add_argument("name", metavar="NAME")
    sub.add_argument("--to", type=int, metavar="VERSION")
    sub = verb("gc", _gc, "remove cached steps that nothing needs", "store")
    sub.add_argument("--dry-run", action="store_true")
    sub = verb("ui", _ui, "open MLflow's pages", "store")
    sub.add_argument("--port", type=int, default=5000, help="default: %(default)s")
    return parser
