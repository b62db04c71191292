"""The few facts about a data set that decide which network suits it."""

import heapq

import numpy as np

from striate.components import tasks
from striate.components.core.step_result import StoredModel
from striate.components.data import images
from striate.components.data.dataset import read_examples
from striate.components.ingest.result import IngestArtifact

SAMPLE = 200
MAX_DRIFT = 1.3  # the factor by which a size may change before a choice is made again
MAX_GROWTH = 2  # likewise for the number of images


class Survey(StoredModel):
    train: int  # images
    val: int
    size: tuple[int, int]  # the median height and width, after any shrinking that the labels ask for
    # The roots of objects' areas, as shares of their image's longer side: the 25th percentile. And their longer
    # sides likewise: the 95th. None if the task has no objects.
    small_object: float | None = None
    large_object: float | None = None
    lowest_hashes: list[str] = []  # of the training images' files. Two such lists show how much two data sets share.

    def resembles(self, other: Survey) -> bool:
        """Whether a choice that suited one still suits the other."""
        sizes = [(max(survey.size), survey.small_object or 1, survey.large_object or 1) for survey in (self, other)]
        drift = np.abs(np.log(np.divide(sizes[0], sizes[1]))).max()
        return drift < np.log(MAX_DRIFT) and 1 / MAX_GROWTH < self.train / other.train < MAX_GROWTH

    def share_new_since(self, other: Survey) -> float:
        """An estimate of the share of these images that `other` lacks."""
        highest = max(other.lowest_hashes, default="") if other.train > SAMPLE else "g"
        comparable = {content for content in self.lowest_hashes if content <= highest}
        return len(comparable - set(other.lowest_hashes)) / len(comparable) if comparable else 1.0


def survey(data: IngestArtifact) -> Survey:
    """From a sample that stays much the same as images are added."""
    reader = tasks.reader_for(data.result.task)
    sample = heapq.nsmallest(SAMPLE, read_examples(data, "train"), key=lambda example: example.hashes["image"])
    sizes = []
    objects = []
    for example in sample:
        if header := images.header(example.path):
            sizes.append(reader.working_size(header[0], data.result.labels)[::-1])
            objects += [np.divide(size, max(header[0])) for size in reader.object_sizes(example)]
    return Survey(
        train=data.result.examples["train"],
        val=data.result.examples["val"],
        size=np.median(sizes or [(1, 1)], axis=0).astype(int).tolist(),
        small_object=np.quantile(np.prod(objects, 1) ** 0.5, 0.25).clip(1e-5) if objects else None,
        large_object=np.quantile(np.max(objects, 1), 0.95).clip(1e-5) if objects else None,
        lowest_hashes=[example.hashes["image"] for example in sample],
    )
