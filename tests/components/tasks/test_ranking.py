import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from striate.components.tasks.ranking import Ranking


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 3)), max_size=30))
def test_auroc_and_ap_equal_scikit_learns_with_ties_and_repeats(cases):
    scores, truth, counts = np.array([*cases, (2, True, 1), (2, False, 1)]).T
    ranking = Ranking(truth.astype(bool), scores)
    repeated = np.repeat(truth, counts), np.repeat(scores, counts)
    assert ranking.auroc(counts) == pytest.approx(roc_auc_score(*repeated))
    assert ranking.average_precision(counts) == pytest.approx(average_precision_score(*repeated))
