"""What each verb of the command does and prints. Each imports what it needs when called, so `--help` is instant."""

import argparse
import contextlib
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from striate import pipeline
from striate.configs.errors import InputError

REJECTED = 3


def run(arguments: argparse.Namespace) -> int:
    from striate.configs.loader import load_config
    from striate.pipeline.engine.runner import Run

    options = {name: getattr(arguments, name) for name in ("until", "dry_run", "baselines")}
    return _execute(arguments, lambda result: Run(load_config(arguments.config, arguments.items), result, **options))


def ensemble(arguments: argparse.Namespace) -> int:
    from striate.pipeline.commands.ensemble import prepare_run
    from striate.pipeline.store.workspace import Workspace

    place = arguments.workspace, arguments.tracking_uri
    return _execute(arguments, lambda result: prepare_run(arguments.items, Workspace(*place), result))


def _execute(arguments: argparse.Namespace, prepare: Callable[[Any], Any]) -> int:
    """`prepare` creates the run from an empty result. With --json, the result is printed even if the run fails."""
    from striate.pipeline.cli.summaries import summary
    from striate.pipeline.engine.result import Result
    from striate.pipeline.tracking.secrets import redact

    result = Result()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # whatever a library prints
            prepare(result).execute()
    except BaseException as error:
        result.status = "failed"
        result.error = redact(str(error) or type(error).__name__)
        raise
    finally:
        if arguments.json:
            print(json.dumps(result.as_json()))
    if not arguments.json:
        print(summary(result))
    return REJECTED if result.status == "rejected" else 0


def check(arguments: argparse.Namespace) -> int:
    from striate.components.data.dataset import Finding
    from striate.pipeline.cli.summaries import check_summary
    from striate.pipeline.commands.check import nothing_read
    from striate.pipeline.engine.console import printable

    try:
        with contextlib.redirect_stdout(sys.stderr):
            embeddings = not arguments.no_embeddings
            result = pipeline.check(arguments.config, *arguments.items, embeddings=embeddings, out=arguments.out)
    except Exception as error:
        if arguments.json:
            print(json.dumps(nothing_read([Finding("error", printable(str(error)))])))
        raise
    findings = [Finding(**finding) for finding in result["findings"]]
    if arguments.json:
        print(json.dumps(result))
    elif result["report"]:
        print(check_summary(result))
    if findings and findings[0].kind == "error":
        raise InputError(findings[0].message)
    return 0


def predict(arguments: argparse.Namespace) -> int:
    from striate.pipeline.commands.predict import PredictionJob
    from striate.pipeline.engine.console import printable
    from striate.pipeline.store.workspace import Workspace

    workspace = Workspace(arguments.workspace, arguments.tracking_uri)
    answered = 0
    job = PredictionJob(arguments.model, arguments.items, arguments.out, workspace)
    for result in job.results(arguments.annotations):
        if "error" in result:
            print(printable(f"{result['file']} is unreadable: {result['error']}"), file=sys.stderr)
        else:
            answered += 1
        if arguments.json:
            print(json.dumps(result))
        elif "error" not in result:
            print(printable(f"{result['file']}: {job.predictor.summary(result)}"))
    return 0 if answered else 2


def init(arguments: argparse.Namespace) -> int:
    path = pipeline.init(arguments.folder, arguments.out, arguments.task)
    print(f"Wrote {path}. Next: striate run {path}")
    return 0


def serve(arguments: argparse.Namespace) -> int:
    pipeline.serve(
        **{
            name: value
            for name, value in vars(arguments).items()
            if name not in ("verb", "verbose") and value is not None
        }
    )
    return 0


def status(arguments: argparse.Namespace) -> int:
    from striate.pipeline.cli.summaries import format_table
    from striate.pipeline.engine.console import printable

    models = pipeline.status(arguments.name, arguments.workspace, arguments.tracking_uri)
    if arguments.json:
        print(json.dumps(models))
    for model in [] if arguments.json else models:
        candidate = f", candidate {model['candidate']}" if model["candidate"] else ""
        print(printable(f"{model['name']}: champion {model['champion'] or 'none'}{candidate}"))
        rows = [["", "started", "status", "version", "test", "run"]]
        for run in model["runs"]:
            score = f"{run['metric']} {run['value']:.3f}" if run["value"] is not None else "-"
            rows.append(["", run["started"], run["status"], str(run["version"] or "-"), score, run["run_id"]])
        print(format_table(rows))
        for move in model["promotions"][-5:]:
            print(printable(f"  {move['time'][:16]}Z  version {move['version']} became champion: {move['reason']}"))
    return 0


def compare(arguments: argparse.Namespace) -> int:
    from striate.pipeline.cli.summaries import format_table
    from striate.pipeline.commands.registry.compare import table
    from striate.pipeline.engine.console import printable

    out = _page(arguments, "comparison.html")
    result = pipeline.compare(*arguments.items, out=out, **_store(arguments))
    verdicts = printable("\n".join(pair["text"] for pair in result["pairs"]))
    print(
        json.dumps(result | {"report": str(out)})
        if arguments.json
        else f"{format_table(table(result))}\n\n{verdicts}\nreport  {out}"
    )
    return 0


def embed(arguments: argparse.Namespace) -> int:
    from striate.pipeline.engine.console import printable

    options = {
        name: value
        for name, value in vars(arguments).items()
        if name not in ("verb", "verbose", "model", "items", "json")
    }
    result = pipeline.embed(arguments.model, *arguments.items, **options)
    for problem in result["unreadable"]:
        print(printable(problem), file=sys.stderr)
    lines = [f"{row['similarity']:.3f}  {row['file']}" for row in result["neighbours"]]
    lines.append(
        f"{result['images']} embeddings of {result['dimensions']} numbers, in {len(result['clusters'])} clusters"
    )
    lines += [f"{name:<12}{result[name]}" for name in ("embeddings", "table", "report")]
    print(json.dumps(result) if arguments.json else printable("\n".join(lines)))
    return 0


def inspect(arguments: argparse.Namespace) -> int:
    from striate.pipeline.cli.summaries import format_table
    from striate.pipeline.commands.inspect import table
    from striate.pipeline.engine.console import printable

    out = _page(arguments, "inspection.html")
    place = _store(arguments)
    with contextlib.redirect_stdout(sys.stderr):
        result = pipeline.inspect(arguments.model, *arguments.items, out=out, **place)
    text = printable("\n".join([format_table(table(result)), "", *result["notes"], f"report  {out}"]))
    print(json.dumps(result | {"report": str(out)}) if arguments.json else text)
    return 0


def _store(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"workspace": arguments.workspace, "tracking_uri": arguments.tracking_uri}


def _page(arguments: argparse.Namespace, name: str) -> Path:
    if arguments.out and Path(arguments.out).suffix.lower() not in (".html", ".htm") and Path(arguments.out).is_file():
        raise InputError(f"{arguments.out} exists and is not a page.", "Give --out a name that ends in .html.")
    return Path(arguments.out or Path(tempfile.mkdtemp(prefix="striate-"), name))


def sweep(arguments: argparse.Namespace) -> int:
    from striate.pipeline.cli.summaries import summary

    with contextlib.redirect_stdout(sys.stderr):
        result = pipeline.sweep(arguments.config, *arguments.items, vary=arguments.vary, trials=arguments.trials)
    print(json.dumps(result | {"result": result["result"].as_json()}) if arguments.json else summary(result["result"]))
    return REJECTED if result["result"].status == "rejected" else 0


def promote(arguments: argparse.Namespace) -> int:
    from striate.pipeline.tracking.registry import REFERENCE

    pipeline.promote(arguments.model, arguments.reason, **_store(arguments))
    return _print_champion(REFERENCE.sub(r"\g<name>", arguments.model), arguments)


def rollback(arguments: argparse.Namespace) -> int:
    pipeline.rollback(arguments.name, arguments.to, **_store(arguments))
    return _print_champion(arguments.name, arguments)


def _print_champion(name: str, arguments: argparse.Namespace) -> int:
    from striate.pipeline.store.workspace import Workspace
    from striate.pipeline.tracking import champions
    from striate.pipeline.tracking.registry import Registry

    champion = champions.champion(Registry(Workspace(arguments.workspace, arguments.tracking_uri)), name)
    if arguments.json:
        print(json.dumps({"name": name, "champion": champion}))
    elif champion:
        print(f"{name}@champion is version {champion['version']}.")
    return 0


def gc(arguments: argparse.Namespace) -> int:
    removed = pipeline.gc(arguments.workspace, arguments.tracking_uri, arguments.dry_run)
    print(
        f"{'Would remove' if arguments.dry_run else 'Removed'} {len(removed)} cached steps, "
        f"{sum(removed.values()) / 1e6:.1f} MB."
    )
    return 0


def ui(arguments: argparse.Namespace) -> int:
    return pipeline.ui(arguments.workspace, arguments.tracking_uri, arguments.port)
