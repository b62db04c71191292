"""For `striate check`: the training images that look defective themselves."""

import numpy as np
from scipy import stats

from striate.components.core.observer import Observer
from striate.components.data import images, records
from striate.components.data.dataset import Example, Finding
from striate.components.tasks.anomaly import NORMAL, memory
from striate.components.tasks.anomaly.training import MAX_IMAGES, AnomalyLearner
from striate.components.tasks.learner import Learner

MIN_DEVIATIONS = 3.5  # above the median log score; Iglewicz and Hoaglin's limit for an outlier
MIN_RATIO = 1.15  # to the median score, since very even images make any difference a large deviation


def audit(learner: Learner, examples: list[tuple[Example, records.Entry]], observer: Observer) -> list[Finding]:
    """Each good image outside the test split is scored against a memory of others. The worst comes first."""
    assert isinstance(learner, AnomalyLearner)
    good = [(example, entry) for example, entry in examples if example.target == NORMAL and example.split != "test"]
    stored = (records.stored_views(entry, ["image"])[0] for _, entry in good)
    remembered: list[np.ndarray] = []
    scores: list[float] = []
    for done, features in enumerate(learner.features(np.asarray(images.decode(data).image) for data in stored), 1):
        observer.progress(done, len(good), "images")
        if scores:
            scores.append(memory.score(learner.model, features))
            continue
        remembered.append(features)
        if done == min(MAX_IMAGES, len(good)):
            scores = memory.fit(learner.model, remembered, learner.setup.seed).tolist()
    logs = np.log(scores)
    ratios = np.exp(logs - np.median(logs))
    limit = max(MIN_RATIO, np.exp(MIN_DEVIATIONS * stats.median_abs_deviation(logs, scale="normal")))
    findings = []
    for index in np.argsort(-ratios, kind="stable")[: np.sum(ratios > limit)]:
        path = good[index][0].path
        message = (
            f"{path} is among the good images, but scores {ratios[index]:.1f} times as high as a typical one. "
            "If it has a defect, move it out, or such defects will pass."
        )
        findings.append(Finding("suspect_defect", message, [path], round(float(1 - 1 / ratios[index]), 3)))
    return findings


AUDIT = audit
