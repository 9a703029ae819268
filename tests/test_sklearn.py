import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import pymix_stan as mx
from pymix_stan.sklearn import BayesianMixture

pytestmark = pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")

FAITHFUL = mx.datasets.faithful()
SHORT = {"chains": 1, "draws": 20, "random_state": 0}
# It runs only when SciPy was started with SCIPY_ARRAY_API, and would otherwise skip itself.
NOT_RUN = {"check_array_api_input"}
CHECKS = [
    pair
    for pair in estimator_checks_generator(BayesianMixture(2, **SHORT))
    if pair[1].func.__name__ not in NOT_RUN
]


@pytest.mark.parametrize(("estimator", "check"), CHECKS, ids=[c.func.__name__ for _, c in CHECKS])
def test_estimator_checks(estimator, check):
    if check.func.__name__ == "check_estimators_dtypes":
        # Its integer columns hold three values, which count as measurements only if so stated.
        with pytest.raises(ValueError, match="takes only the values 0, 1, 2"):
            check(estimator)
        estimator = BayesianMixture(2, resolution=1, **SHORT)
    check(estimator)


def test_a_parallel_grid_search_over_a_pipeline_prefers_two_components():
    pipeline = make_pipeline(StandardScaler(), BayesianMixture(**SHORT))
    grid = {"bayesianmixture__n_components": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=KFold(2), n_jobs=2, error_score="raise").fit(FAITHFUL)
    assert search.best_params_ == {"bayesianmixture__n_components": 2}


@pytest.mark.parametrize("columns", [["waiting"], ["waiting", "eruptions"]])
def test_samples_follow_the_fit(columns):
    model = mx.sklearn.BayesianMixture(2, random_state=0).fit(FAITHFUL[columns])
    rows, labels = model.sample(2000)
    assert rows.shape == (2000, len(columns))
    assert model.means_[:, 0] == pytest.approx([54.6, 80.1], abs=1)
    assert stats.binomtest(labels.sum(), 2000, model.weights_[1]).pvalue > 1e-3
    assert np.mean(labels == (rows[:, 0] > 67)) > 0.9
