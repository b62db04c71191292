"""Chooses among the layouts that a task can read."""

from collections.abc import Callable
from typing import NamedTuple

from striate.components.data.dataset import Example, Finding
from striate.components.data.formats import unsupported
from striate.components.data.formats.place import Place
from striate.configs.errors import InputError


class Layout(NamedTuple):
    name: str  # for data.format
    read: Callable[[Place], list[Example]]  # empty if the place is not in this layout
    is_guess: bool = False  # recognised by file names alone, so its errors are raised only if nothing else fits
    is_last_resort: bool = False


class WrongTask(InputError):
    """The labels are valid but for another task. Other labels in the same place may still fit."""


class _Reading(NamedTuple):
    name: str
    examples: list[Example]
    findings: list[Finding]
    choices: list[str]


def read(place: Place, layouts: list[Layout], wanted: str, cure: str) -> list[Example]:
    """`wanted` and `cure` go into the error message if no layout fits."""
    if declared := place.data.format:
        if declared not in (names := [layout.name for layout in layouts]):
            raise InputError(f"data.format is {declared}, which this task cannot read.", f"Use {' or '.join(names)}.")
        layouts = [layouts[names.index(declared)]]
        wanted = f"{wanted} in the layout {declared}"
    readings, errors = _try_each(place, layouts)
    if not readings:
        raise errors[0] if errors else unsupported.refusal(place, wanted, cure)
    chosen = _chosen(place, readings)
    place.log.layouts.append(chosen.name)
    place.log.findings += chosen.findings
    place.log.choices += chosen.choices
    return chosen.examples


def any_fits(place: Place, layouts: list[Layout], is_evidence: Callable[[Example], bool] = bool) -> bool:
    return any(is_evidence(example) for reading in _try_each(place, layouts)[0] for example in reading.examples)


def _try_each(place: Place, layouts: list[Layout]) -> tuple[list[_Reading], list[InputError]]:
    log = place.log
    readings: list[_Reading] = []
    errors: list[InputError] = []
    findings = log.findings
    choices = log.choices
    for layout in layouts:
        if layout.is_last_resort and (readings or any(not isinstance(error, WrongTask) for error in errors)):
            break
        log.findings = []
        log.choices = []
        try:
            if examples := layout.read(place):
                readings.append(_Reading(layout.name, examples, log.findings, log.choices))
        except InputError as error:
            if not (layout.is_guess or isinstance(error, WrongTask)):
                raise
            errors.append(error)
        finally:
            log.findings = findings
            log.choices = choices
    return readings, errors


def _chosen(place: Place, readings: list[_Reading]) -> _Reading:
    """The first layout that labels at least half as many images as the best. All such layouts must agree."""
    most = max(len(reading.examples) for reading in readings)
    first, *rivals = (reading for reading in readings if 2 * len(reading.examples) >= most)
    for rival in rivals:
        if _labels(rival.examples) != _labels(first.examples):
            raise InputError(
                f"{place.path} holds labels in two layouts, {first.name} and {rival.name}, and they may differ.",
                f"Choose with data.format={first.name} or data.format={rival.name}.",
            )
        place.log.choose(f"{place.path} has the same labels as {rival.name} too; {first.name} is read.")
    for stray in (reading for reading in readings if 2 * len(reading.examples) < most):
        message = f"{place.path} is read as {first.name}. The labels of {len(stray.examples)} images as {stray.name}"
        place.log.report("unused_labels", f"{message} are not read; data.format={stray.name} would read those.")
    return first


def _labels(examples: list[Example]) -> dict[str, object]:
    """A summary of the labels, enough to tell whether two exports hold the same annotations."""
    labels: dict[str, object] = {}
    for example in examples:
        if not isinstance(example.target, dict):
            labels[example.path] = example.target
        elif objects := example.target["objects"]:
            labels[example.path] = sorted(str(obj["label"]) for obj in objects)
    return labels


def single_label(labels: list[str], source: str) -> str | None:
    """An image's class, from its tags or choices."""
    if len(set(labels)) > 1:
        raise InputError(
            f"{source} has several classes: {', '.join(sorted(set(labels)))}.",
            "Use the recipe `multilabel`, or give each image one class.",
        )
    return labels[0] if labels else None
