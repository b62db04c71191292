"""Whether a model is as good as a champion, from both models' results on the same test images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from striate.components.core.files import some
from striate.components.data.labels import Labels
from striate.components.evaluate.measure import paired_change
from striate.components.gate.contract import FEW_IMAGES, MIN_DROP, NAMED
from striate.components.gate.verdict import Check, Kind
from striate.components.tasks.evaluator import Evaluator, Row
from striate.configs.schema import Gate

ROUNDING = 1e-9
WORSE_CONFIDENCE = 0.975  # the confidence at which a model is called worse, rather than not better
COLLAPSE = 0.3  # a class has collapsed when its score falls by this much, or by half
WIPED_OUT = 0.9  # the fraction of its score that a class must lose to count as wiped out
# False positive rates of the per-class check: against the champion, and against all earlier champions together.
FALSE_ALARMS = 0.02
FALSE_ALARMS_EARLIER = 0.005
HARD_CLASS_FACTOR = 4  # how many times the usual loss rate a class may have, if the champion finds it hard


@dataclass(frozen=True)
class Comparison:
    """Two models' rows for the same test images, unseen by both, and the classes that they share."""

    evaluator: Evaluator
    labels: Labels
    rows: list[Row]
    champion_rows: list[Row]

    @property
    def images(self) -> int:
        return self.evaluator.sample_size(self.rows, self.labels)

    def scores(self) -> tuple[float, float]:
        """The model's main metric, and the champion's."""
        everything = np.ones(len(self.rows))
        own, champion = (
            self.evaluator.weighted_metric(rows, self.labels)(everything) for rows in (self.rows, self.champion_rows)
        )
        return own, champion

    def improvement(self) -> float:
        """The change in the main metric, signed so that more is better."""
        own, champion = self.scores()
        return self.evaluator.direction * (own - champion)


def no_worse(settings: Gate, comparison: Comparison) -> Check:
    """A non-inferiority test by paired bootstrap.

    A bootstrap cannot produce a failure that is not in its sample, so it is overconfident on few images. One
    pseudo-observation is therefore added, on which the model fails completely, with the same random weight as any other
    image. For accuracy this gives about the exact Clopper-Pearson bound.
    """
    evaluator = comparison.evaluator
    images = comparison.images
    if not images:
        return Check(
            "too_little_evidence",
            False,
            "no test image of the champion's classes is new to both models, so there is no fair comparison.",
        )
    change, changes = paired_change(evaluator, comparison.rows, comparison.champion_rows, comparison.labels)
    improvement = evaluator.direction * change
    improvements = evaluator.direction * changes
    worst_score = evaluator.worst_score(comparison.rows, comparison.labels)
    failure = max(abs(score - worst_score) for score in comparison.scores())
    weights = _weight_of_one_more(np.linspace(0, 1, len(improvements) + 2)[1:-1], images)
    bound = float(np.quantile((1 - weights) * improvements - weights * failure, 1 - settings.confidence))
    kind: Kind = "not_better"
    if np.quantile((1 - weights) * improvements + weights * failure, WORSE_CONFIDENCE) < -settings.tolerance:
        kind = "worse"
    elif failure * _weight_of_one_more(np.array(settings.confidence), images) > max(settings.tolerance, -improvement):
        kind = "too_little_evidence"  # the champion itself would not pass on so few
    passed = bound >= -settings.tolerance - ROUNDING
    opening = {
        "not_better": "it may be worse than the champion",
        "worse": "it is worse than the champion",
        "too_little_evidence": "there are too few fair test images to show that it is as good as the champion",
    }
    return Check(
        kind,
        passed,
        f"{'it is as good as the champion' if passed else opening[kind]}, "
        f"as {evaluator.main_metric} changes by {change:+.3f} on {images} test image{'s' if images > 1 else ''}, "
        f"and with {settings.confidence:.0%} confidence by no worse than {evaluator.direction * bound:+.3f}; "
        f"the limit is {-evaluator.direction * settings.tolerance:+.3f}.",
    )


def _weight_of_one_more(quantiles: np.ndarray, images: int) -> np.ndarray:
    """Quantiles of Beta(1, images): one image's share of the weight in a Bayesian bootstrap."""
    return 1 - (1 - quantiles) ** (1 / images)


def no_creep(settings: Gate, comparison: Comparison, version: int) -> Check:
    """Compares the point estimate with an earlier champion's. A second confidence bound would only add noise."""
    improvement = comparison.improvement()
    evaluator = comparison.evaluator
    return Check(
        "below_earlier_champion",
        improvement >= -settings.tolerance - ROUNDING,
        f"against the earlier champion, version {version}, {evaluator.main_metric} changes by "
        f"{evaluator.direction * improvement:+.3f} on {comparison.images} test images; "
        f"the limit is {-evaluator.direction * settings.tolerance:+.3f}.",
    )


def every_class_tested(comparison: Comparison, champions_own_rows: list[Row]) -> Check:
    """Fails if a class that the champion was tested on has no test images now, as when a folder goes missing."""
    before, now = (comparison.evaluator.class_support(rows) for rows in (champions_own_rows, comparison.rows))
    if untested := sorted(name for name, images in before.items() if images > FEW_IMAGES and not now[name]):
        return Check("too_little_evidence", False, f"no fair test image is left of {some(untested, NAMED)}.")
    return Check("too_little_evidence", True, "every class that the champion was tested on has test images.")


def no_collapse(comparison: Comparison, version: int, false_alarms: float = FALSE_ALARMS) -> Check:
    """Fails if a class's score drops sharply, at a family-wise false positive rate of `false_alarms`.

    A rare class has too few images to bootstrap. So the null rate is pooled over all classes: how often the model fails
    where the champion succeeded. A class's loss is then binomial. The Bonferroni correction counts only the p-values
    that the other classes can attain, as in Tarone's test, so large classes cost the rare ones no power.
    """
    evaluator = comparison.evaluator
    labels = comparison.labels
    before, after = (evaluator.class_scores(rows, labels) for rows in (comparison.champion_rows, comparison.rows))
    support = evaluator.class_support(comparison.rows)
    drops = {name: score - after.get(name, 0) for name, score in before.items() if support[name]}
    held = {name: support[name] * before[name] for name in drops}  # in images; for recall, those that it got right
    rate = _loss_rate(comparison, sum(support[name] * max(drop, 0) for name, drop in drops.items()), sum(held.values()))

    def chance(name: str, lost: np.ndarray) -> np.ndarray:
        """The p-value of losing at least `lost` images. Equally good models differ most on hard classes."""
        own_rate = max(rate, min(HARD_CLASS_FACTOR * rate, 1 - before[name]))
        return special.betainc(lost, held[name] - lost + 1, own_rate)

    def beyond_chance(least_drops: dict[str, float], level: float) -> Iterator[str]:
        least = {name: max(MIN_DROP, drop) - ROUNDING for name, drop in least_drops.items()}
        losses = {name: np.arange(math.ceil(support[name] * least[name]), held[name] + ROUNDING) for name in drops}
        possible = {name: chance(name, lost) for name, lost in losses.items()}
        for name in [name for name in drops if drops[name] >= least[name]]:
            own = float(chance(name, np.array(support[name] * drops[name])))
            others = (chances[chances <= own + ROUNDING] for other, chances in possible.items() if other != name)
            if own + sum(chances.max(initial=0) for chances in others) <= level:
                yield name

    # Wiped-out classes get 90% of `false_alarms`, so that they are detected even with two or three images.
    wiped_out = beyond_chance({name: WIPED_OUT * before[name] for name in drops}, 0.9 * false_alarms)
    fallen_far = beyond_chance({name: min(COLLAPSE, before[name] / 2) for name in drops}, 0.1 * false_alarms)
    fallen = [
        f"{name} ({before[name]:.2f} to {before[name] - drops[name]:.2f}, on {support[name]} images)"
        for name in sorted({*wiped_out, *fallen_far}, key=lambda name: (-drops[name], name))
    ]
    outcome = f"collapses for {some(fallen, NAMED)}" if fallen else "collapses for no class"
    return Check("class_collapse", not fallen, f"against version {version}, {evaluator.class_metric} {outcome}.")


def _loss_rate(comparison: Comparison, lost_by_classes: float, held_by_classes: float) -> float:
    """The share of the champion's successes that the model loses, by image or by class, whichever is larger."""
    own, champion = (np.array([row["quality"] for row in rows]) for rows in (comparison.rows, comparison.champion_rows))
    by_image = ((champion - own).clip(0).sum() + 1) / (champion.sum() + 2)
    return float(max(by_image, (lost_by_classes + 1) / (held_by_classes + 2)))
