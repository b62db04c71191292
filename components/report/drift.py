"""How the training data has moved since an earlier model's."""

from typing import Any

from striate.components.core.artifact import Artifact
from striate.components.report.page import Section

MAX_CLASSES = 30


def profile(data: Artifact, records: Artifact) -> dict[str, Any]:
    return {
        "images": data.facts["examples"]["train"],
        "images_by_class": data.facts["images_by_class"],
        "median_size": records.facts["median_size"],
        "colour": records.facts["colour"],
    }


def section(before: dict[str, Any], now: dict[str, Any], version: str) -> Section:
    def share(data: dict[str, Any], name: str) -> float:
        return data["images_by_class"].get(name, 0) / data["images"]

    def figures(data: dict[str, Any]) -> dict[str, Any]:
        listed = {
            "training images": data["images"],
            "median width": data["median_size"][0],
            "median height": data["median_size"][1],
        }
        for index, channel in enumerate(("red", "green", "blue")):
            listed[f"mean {channel}"] = data["colour"]["mean"][index]
            listed[f"spread of {channel}"] = data["colour"]["covariance"][index][index] ** 0.5
        return listed | {f"share of images with {name}": share(data, name) for name in classes[:MAX_CLASSES]}

    classes = sorted(
        before["images_by_class"] | now["images_by_class"],
        key=lambda name: -abs(share(now, name) - share(before, name)),
    )
    rows = [
        [name, old, new, new - old]
        for (name, old), new in zip(figures(before).items(), figures(now).values(), strict=True)
    ]
    return Section(
        "Data since the champion",
        f"The training split now, against that of version {version}. The classes that moved most come first.",
        table=[["", "champion", "now", "change"], *rows],
    )
