import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from striate.components.tasks.ranking import Ranking, average_precisions


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 3)), max_size=30))
def test_auroc_and_ap_equal_scikit_learns_with_ties_and_repeats(cases):
    scores, truth, counts = np.array([*cases, (2, True, 1), (2, False, 1)]).T
    ranking = Ranking(truth.astype(bool), scores)
    repeated = np.repeat(truth, counts), np.repeat(scores, counts)
    assert ranking.auroc(counts) == pytest.approx(roc_auc_score(*repeated))
    columns = np.stack([truth, 0 * truth, 1 - truth], 1).astype(bool)
    expected = [average_precision_score(*repeated), np.nan, average_precision_score(1 - repeated[0], repeated[1])]
    np.testing.assert_allclose(average_precisions(columns, np.tile(scores[:, None], 3))(counts), expected)
