"""The score above which an image is flagged, from the scores of good images that the model has not seen."""

import numpy as np
from scipy import stats

from striate.components.tasks.anomaly import FALSE_ALARMS

MIN_THRESHOLD = 1e-6  # identical images all score 0


def threshold_for(scores: np.ndarray) -> float:
    """A new good image scores higher with the chance `FALSE_ALARMS`.

    It is as likely to fall in any of the n + 1 gaps around n scores, whatever their distribution. With under 19, even
    the gap above the highest is too likely. It is then raised to Student's bound for log-normal scores.
    """
    count = len(scores)
    threshold = np.quantile(scores, 1 - FALSE_ALARMS, method="weibull")
    if count > 1 and 1 / (count + 1) > FALSE_ALARMS:
        logs = np.log(np.maximum(scores, MIN_THRESHOLD))
        spread = logs.std(ddof=1) * np.sqrt(1 + 1 / count)
        threshold = max(threshold, np.exp(logs.mean() + stats.t.ppf(1 - FALSE_ALARMS, count - 1) * spread))
    return float(max(threshold, MIN_THRESHOLD))


def is_too_low(threshold: float, scores: np.ndarray) -> bool:
    """Whether more of these good images are flagged than chance can explain."""
    flagged = int(np.sum(scores > threshold))
    return flagged > 1 and stats.binom.sf(flagged - 1, len(scores), FALSE_ALARMS) < 0.002
