import numpy as np
import pytest

import pymix_stan as mx


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def fit():
    """Fit with default settings. The diagnostics must pass unless `may_fail`."""

    def fit(kernel, weights, data, may_fail=False, **options):
        result = mx.Mixture(kernel, weights).fit(data, seed=1, progress=False, **options)
        assert may_fail or result.diagnostics.ok, result.diagnostics
        return result

    return fit


@pytest.fixture(scope="session")
def recovers():
    def recovers(fit, truth):
        rows = fit.summary().loc[list(truth)]
        z = (rows["mean"] - list(truth.values())) / rows["sd"]
        assert z.abs().max() < 4, rows

    return recovers
