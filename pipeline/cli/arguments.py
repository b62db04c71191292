"""The command's verbs and options."""

import argparse
from collections.abc import Callable

from striate.pipeline.cli import verbs


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "striate",
        description="From labelled images to a verified, registered ONNX model. Try: striate run digits",
        epilog="Exit codes: 0 passed or unchanged, 1 failure, 2 bad config or data, 3 rejected, 4 workspace busy.",
    )
    choices = parser.add_subparsers(required=True, metavar="VERB")

    def verb(
        name: str, action: Callable[[argparse.Namespace], int], text: str, *shared: str
    ) -> argparse.ArgumentParser:
        sub = choices.add_parser(name, help=text, description=text)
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
        sub.add_argument("--verbose", action="store_true", help="also show the libraries' logs and warnings")
        return sub

    sub = verb("run", verbs.run, "train, export, evaluate and register a model", "config", "json")
    sub.add_argument(
        "--until", metavar="STEP", help="stop after ingest, preprocess, features, train, export or evaluate"
    )
    sub.add_argument("--dry-run", action="store_true", help="say which steps would run and why; change nothing")
    sub.add_argument("--baselines", action="store_true", help="also log linear, MLP, kNN and template classifiers")
    sub = verb("check", verbs.check, "audit the data; train nothing", "config", "json")
    sub.add_argument("--no-embeddings", action="store_true", help="skip the slow search for wrong labels and leaks")
    sub.add_argument("--out", metavar="DIR", help="write the data as read, and a draft of corrections, here")
    sub = verb("init", verbs.init, "look at a data folder and write a commented config")
    sub.add_argument("folder", metavar="DIR")
    sub.add_argument("--out", default="striate.yaml", metavar="FILE", help="default: %(default)s")
    sub.add_argument("--task", help="by default, the task that the data looks like")
    sub = verb("predict", verbs.predict, "apply a model to images", "model", "store", "json")
    sub.add_argument("items", nargs="+", metavar="IMAGE_OR_FOLDER")
    sub.add_argument("--out", metavar="DIR", help="write predictions.jsonl, predictions.csv and any pictures here")
    sub.add_argument("--annotations", metavar="FILE", help="a COCO file whose image ids coco_results.json should use")
    sub = verb(
        "serve",
        verbs.serve,
        "answer HTTP requests with a model; set STRIATE_TOKEN to require a token",
        "model",
        "store",
    )
    sub.add_argument("--port", type=int, help="default: 8000")
    sub.add_argument("--host", help="default: 127.0.0.1")
    sub.add_argument("--threads", type=int, help="cores for each request; default 1, which gives most throughput")
    sub.add_argument("--poll-seconds", type=float, help="how often to look for a new model; default: 5")
    for limit, text in (("bytes", "in a body"), ("pixels", "in an image"), ("queue", "of requests in hand")):
        sub.add_argument(f"--max-{limit}", type=int, metavar="N", help=f"the limit on the {limit} {text}")
    sub = verb("status", verbs.status, "show recent runs, the champion and its history", "store", "json")
    sub.add_argument("name", nargs="?", metavar="NAME")
    sub = verb(
        "compare", verbs.compare, "set runs or versions side by side; the first is the baseline", "store", "json"
    )
    sub.add_argument("items", nargs="+", metavar="MODEL", help="NAME@alias, NAME/version, a run id, or NAME")
    sub.add_argument("--out", metavar="FILE", help="where to write the HTML page")
    sub = verb("sweep", verbs.sweep, "search for good settings, then register the best", "config", "json")
    sub.add_argument("--vary", action="append", required=True, metavar="KEY=VALUES", help="a,b,c or low..high[:log]")
    sub.add_argument("--trials", type=int, default=10, help="default: %(default)s")
    sub = verb("ensemble", verbs.ensemble, "average versions into one, then evaluate and gate it", "store", "json")
    sub.add_argument("items", nargs="+", metavar="MODEL", help="NAME@alias or NAME/version, and any key=value")
    sub = verb("embed", verbs.embed, "write embeddings, with neighbours, clusters and a map", "model", "store", "json")
    sub.add_argument("items", nargs="+", metavar="IMAGE_OR_FOLDER")
    sub.add_argument("--out", default="striate-embeddings", metavar="DIR", help="default: %(default)s")
    sub.add_argument("--like", metavar="IMAGE", help="list the images nearest to this one")
    sub.add_argument("--neighbours", type=int, default=8, metavar="N", help="default: %(default)s")
    sub.add_argument("--clusters", type=int, metavar="K", help="default: up to 12, by the number of images")
    sub = verb("inspect", verbs.inspect, "show a network's layers, filters and Grad-CAM", "model", "store", "json")
    sub.add_argument("items", nargs="*", default=[], metavar="IMAGE_OR_FOLDER", help="default: its test images")
    sub.add_argument("--out", metavar="FILE", help="where to write the HTML page")
    sub = verb("promote", verbs.promote, "make a version the champion, whatever the gate said", "store", "json")
    sub.add_argument("model", metavar="NAME/VERSION", help="or NAME@candidate")
    sub.add_argument("--reason", metavar="TEXT", help="why, for the history")
    sub = verb("rollback", verbs.rollback, "make the previous champion the champion again", "store", "json")
    sub.add_argument("name", metavar="NAME")
    sub.add_argument("--to", type=int, metavar="VERSION")
    sub = verb("gc", verbs.gc, "remove cached steps that nothing needs", "store")
    sub.add_argument("--dry-run", action="store_true")
    sub = verb("ui", verbs.ui, "open MLflow's pages", "store")
    sub.add_argument("--port", type=int, default=5000, help="default: %(default)s")
    return parser
