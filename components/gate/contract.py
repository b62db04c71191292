"""The champion's contract with its clients: its classes, and what each of them means."""

import math
from collections import Counter, defaultdict
from statistics import NormalDist

from striate.components.core.files import some
from striate.components.data.labels import Labels
from striate.components.gate import labelled_images
from striate.components.gate.evaluation_file import EvaluationFile
from striate.components.gate.labelled_images import LabelledImage
from striate.components.gate.verdict import Check
from striate.components.ingest.image_identity import CopyGroups
from striate.components.tasks.evaluator import Evaluator, Row

NAMED = 10  # classes in a message
FEW_IMAGES = 2  # this many images of a class are too few to be evidence
# Labels may be corrected on this share of a class's images, plus FEW_IMAGES; and on this share of all, plus a few.
CLASS_CORRECTIONS = 0.25
ALL_CORRECTIONS = 0.1
FEW_CORRECTIONS = 5
MIN_DROP = 0.1  # the smallest drop in a class's score that counts; low scores halve too easily
FALSE_ALARMS = 0.01  # the false positive rate of the distribution shift test


def keeps_classes(champion: EvaluationFile, classes: list[str], images: list[LabelledImage]) -> Check:
    """A class that has lost all its training images counts as gone."""
    trained_before = champion.data.images_by_class
    trained = labelled_images.images_by_class(images, "train")
    known = set(classes)
    wanted = champion.labels.classes
    missing = [name for name in wanted if name not in known or (trained_before.get(name) and not trained[name])]
    if not missing:
        return Check("missing_class", True, "it has every class that the champion has.")
    new = [name for name in classes if name not in set(wanted)]
    return Check(
        "missing_class",
        False,
        f"the data has no training images for {len(missing)} of the champion's {len(wanted)} classes "
        f"({some(missing, NAMED)}){f', and has new ones ({some(new, NAMED)})' if new else ''}.",
    )


def keeps_labels(
    before: list[LabelledImage], now: list[LabelledImage], copy_groups: CopyGroups, owner: str = "the champion"
) -> Check:
    """Compares the classes of the images that both lists have. Gaining a new class is no change."""
    earlier = labelled_images.classes_by_image(before)
    today = labelled_images.classes_by_image(now)
    old_classes = frozenset[str]().union(*earlier.values())
    kept_classes = old_classes & frozenset[str]().union(*today.values())  # `keeps_classes` reports the others
    of_copies = defaultdict(set)
    for pixels, classes in today.items():
        of_copies[copy_groups.get(pixels, pixels)].add(classes)
    known: Counter[str] = Counter()
    changed: Counter[str] = Counter()
    known_images = changed_images = 0
    for pixels, was in earlier.items():
        readings = {today[pixels]} if pixels in today else of_copies.get(copy_groups.get(pixels, pixels), set())
        if len(readings) == 1:
            (classes,) = readings
            difference = (was ^ classes) & kept_classes
            known.update(was | classes)
            changed.update(difference)
            known_images += 1
            if difference:
                changed_images += 1
    names = [name for name, count in changed.most_common() if count > FEW_IMAGES + CLASS_CORRECTIONS * known[name]]
    if not names and changed_images > FEW_CORRECTIONS + ALL_CORRECTIONS * known_images:
        names = [name for name, _ in changed.most_common()]
    text = f"{changed_images} of the {known_images} images that {owner} knew have changed label"
    listed = some((f"{name} ({changed[name]} of {known[name]})" for name in sorted(names)), NAMED)
    return Check("changed_labels", not names, f"{text}, in the classes {listed}." if names else f"{text}.")


def keeps_meaning(
    evaluator: Evaluator, then: list[Row], now: list[Row], labels: Labels, copy_groups: CopyGroups
) -> Check:
    """Compares the champion's stored test results with its results on the current test images.

    The model is the same, so a class's score falls only if its labels or its images have changed. This sees what lists
    of classes cannot: swapped masks or boxes, rescaled disparities, or another data set with the same class names.
    """
    then_by_image, now_by_image = (
        {copy_groups[row["pixel_hash"]]: row for row in rows if row.get("pixel_hash") in copy_groups}
        for rows in (then, now)
    )
    shared = [image for image in then_by_image if image in now_by_image]
    kept_then = [then_by_image[image] for image in shared]
    kept_now = [now_by_image[image] for image in shared]
    images_kept, images_then, images_now = (evaluator.class_support(rows) for rows in (kept_then, then, now))
    if shared:
        before = evaluator.class_scores(kept_then, labels)
        after = evaluator.class_scores(kept_now, labels)
        halved_scores = {name: after.get(name, 0) for name in before if _has_halved(before[name], after.get(name, 0))}
        if any(images_kept[name] * (1 - score / before[name]) > FEW_IMAGES for name, score in halved_scores.items()):
            fallen = [f"{name} ({before[name]:.2f} to {score:.2f})" for name, score in halved_scores.items()]
            return Check(
                "changed_labels",
                False,
                f"the labels of test images that the champion knew have changed, so that its own "
                f"{evaluator.class_metric} on them falls for {some(fallen, NAMED)}.",
            )
    if replaced := [name for name in images_then if images_now[name] and 2 * images_kept[name] < images_then[name]]:
        before = evaluator.class_scores(then, labels)
        after = evaluator.class_scores(now, labels)
        samples = {
            name: ((before[name], images_then[name]), (after[name], images_now[name]))
            for name in replaced
            if name in before and name in after
        }
        if shifted := _from_other_data(samples, len(then), len(now)):
            listed = some((f"{name} ({before[name]:.2f} to {after[name]:.2f})" for name in shifted), NAMED)
            return Check(
                "other_data",
                False,
                f"the champion's test images are gone, and the new ones look like other data: its own "
                f"{evaluator.class_metric} falls for {listed}.",
            )
    return Check("other_data", True, "the champion scores on today's test images much as it did on its own.")


Sample = tuple[float, int]  # a score from 0 to 1, and the number of images behind it


def _from_other_data(samples: dict[str, tuple[Sample, Sample]], images_then: int, images_now: int) -> list[str]:
    """The classes whose score has halved, with statistical significance; or all, if their mean has."""
    if not samples:
        return []
    critical = NormalDist().inv_cdf(1 - FALSE_ALARMS / (len(samples) + 1))

    def has_fallen(then: Sample, now: Sample) -> bool:
        # A two-proportion z-test. No score from 0 to 1 varies more than a proportion does.
        pooled = (then[0] * then[1] + now[0] * now[1]) / (then[1] + now[1])
        error = math.sqrt(max(pooled * (1 - pooled), 0) * (1 / then[1] + 1 / now[1]))
        return _has_halved(then[0], now[0]) and then[0] - now[0] > critical * error

    def mean(parts: list[Sample], most: int) -> Sample:
        images = sum(count for _, count in parts)
        return sum(score * count for score, count in parts) / images, min(images, most)

    then, now = zip(*samples.values(), strict=True)
    if has_fallen(mean(list(then), images_then), mean(list(now), images_now)):
        return list(samples)
    return [name for name, pair in samples.items() if has_fallen(*pair)]


def _has_halved(before: float, after: float) -> bool:
    return before - after > max(MIN_DROP, before / 2)
