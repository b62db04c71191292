"""Data drift: how the training data has changed since an earlier model's."""

from striate.components.core.step_result import StoredModel
from striate.components.data.colour import ColourStats
from striate.components.ingest.result import IngestResult
from striate.components.preprocess.result import PreprocessResult
from striate.components.report.page import Section

MAX_CLASSES = 30


class DataProfile(StoredModel):
    """Summary statistics of a training split."""

    images: int
    images_by_class: dict[str, int]
    median_size: list[int]
    colour: ColourStats

    def share(self, name: str) -> float:
        return self.images_by_class.get(name, 0) / self.images


def profile(data: IngestResult, records: PreprocessResult) -> DataProfile:
    return DataProfile(
        images=data.examples["train"],
        images_by_class=data.images_by_class,
        median_size=records.median_size,
        colour=records.colour,
    )


def section(before: DataProfile, now: DataProfile, version: int) -> Section:
    classes = sorted(
        before.images_by_class | now.images_by_class, key=lambda name: -abs(now.share(name) - before.share(name))
    )
    old = _figures(before, classes[:MAX_CLASSES])
    new = _figures(now, classes[:MAX_CLASSES])
    return Section(
        "Data since the champion",
        f"The training split now, against that of version {version}. The classes that moved most come first.",
        table=[["", "champion", "now", "change"], *([key, old[key], new[key], new[key] - old[key]] for key in old)],
    )


def _figures(data: DataProfile, classes: list[str]) -> dict[str, float]:
    width, height = data.median_size
    figures: dict[str, float] = {"training images": data.images, "median width": width, "median height": height}
    for channel, mean, stddev in zip(("red", "green", "blue"), data.colour.mean, data.colour.stddev, strict=True):
        figures[f"mean {channel}"] = mean
        figures[f"standard deviation of {channel}"] = float(stddev)
    return figures | {f"share of images with {name}": data.share(name) for name in classes}
