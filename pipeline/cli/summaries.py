"""The text that a finished `run` or `check` prints."""

from typing import Any

from striate.components.data.dataset import Finding
from striate.pipeline.engine.console import listing, printable
from striate.pipeline.engine.result import Result

MAX_ROWS = 30


def check_summary(result: dict[str, Any]) -> str:
    lines = [f"layout  {result['layout']}", *(f"  {choice}" for choice in result["choices"][:MAX_ROWS])]
    counts = [[name, *map(str, own.values())] for name, own in result["class_counts"].items()]
    if counts:
        lines.append(format_table([["class", "train", "val", "test"], *counts[:MAX_ROWS]]))
    if max(len(counts), len(result["choices"])) > MAX_ROWS:
        lines.append("The report has the rest.")
    lines += listing([Finding(**finding) for finding in result["findings"] if finding["kind"] != "error"], 10)
    sizes = ", ".join(f"{count} {split}" for split, count in result["examples"].items())
    lines.append(f"{len(result['classes'])} classes; {sizes}; {len(result['findings'])} findings")
    lines += [f"report  {result['report']}", f"draft   {result['corrections']}  (for data.corrections)"]
    return printable("\n".join(lines))


def summary(result: Result) -> str:
    table = [[f"{row['head']} on {row['features']}", f"{row['accuracy']:.3f}"] for row in result.baselines]
    baselines = [format_table([["baseline", "test accuracy"], *table])] if table else []
    if result.status == "stopped":
        return "\n".join([*baselines, "Stopped before registering."])
    lines = [f"{result.status}: {result.name} version {result.version}", str(result.decision)]
    lines += [f"  Also, {reason['message']}" for reason in result.reasons[1:]]
    if result.promote_command:
        lines.append(f"To make it the champion, run: {result.promote_command}")
    lines.append(f"test    {', '.join(f'{name} {value:.3f}' for name, value in result.metrics.items())}")
    paths = {"model": result.onnx, "triton": result.triton, "curves": result.tensorboard, "report": result.report}
    return printable("\n".join([*baselines, *lines, *(f"{name:<8}{path}" for name, path in paths.items() if path)]))


def format_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return printable("\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows))
