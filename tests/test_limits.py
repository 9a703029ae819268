"""Past a limit, a request is refused by name before it takes the memory."""

import subprocess
import sys

import numpy as np
import pytest

import pymix_stan as mx

SCRIPT = """
import resource
import numpy as np
import pymix_stan as mx

resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
y = np.random.default_rng(1).normal(size=(100_000, 2))
drawn = mx.Mixture("normal", 2).sample_prior(y[:, 0])
for request in (
    lambda: mx.Mixture("normal", 2).fit(y[:, 0], draws=10**8),
    lambda: mx.Mixture("normal", 50_000).fit(y[:, 0]),
    lambda: mx.Mixture("multivariate_normal", 1000).fit(y),
    lambda: mx.Mixture("normal", 2).sample_prior(y[:, 0], draws=10**8),
    lambda: mx.BattingMixture(2).sample_prior([1, 2], at_bats=5, draws=10**8),
    lambda: drawn.density_draws(y[:, 0]),
    drawn.similarity,
):
    try:
        request()
    except ValueError as error:
        print(error)
"""


def test_refusals_fit_under_a_cap_on_memory():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    causes = [
        "Draws times parameters",
        "number of components",
        "Distinct rows",
        "Draws times parameters",
        "Draws times parameters",
        "points",
        "similarity",
    ]
    assert all(cause in line for cause, line in zip(causes, done.stdout.splitlines(), strict=True))


@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
def test_shortcuts_for_very_many_rows_change_nothing_that_matters(monkeypatch):
    rng = np.random.default_rng(2)
    y = rng.normal(size=(2000, 2)) + 3 * rng.integers(2, size=(2000, 1))
    model = mx.Mixture("multivariate_normal", 2)
    fit, larger = (model.fit(rows, seed=1, progress=False) for rows in (y[:600], y))
    exact = fit.loo(), larger.membership()
    monkeypatch.setattr(mx.results.scoring, "_MANY_ROWS", 0)
    np.testing.assert_allclose(fit.loo().elpd_i, exact[0].elpd_i, atol=1e-3)
    assert fit.loo().p == pytest.approx(exact[0].p, abs=0.01)
    monkeypatch.setattr(mx.posterior.problem, "_MOST_ROW_CELLS", 0)
    thinned = larger.relabel("order")
    assert len(thinned._posterior.for_rows.draws) == 400
    # A membership's posterior sd is about 0.06 at most here, and so its error 0.003.
    np.testing.assert_allclose(thinned.membership(), exact[1], atol=0.02)


def test_counts_beyond_stans_integers_work_or_are_refused():
    quick = {"seed": 1, "chains": 2, "draws": 50, "progress": False}
    y, counts = [0, 1, 2, 5, 7], np.array([3e9, 5e9, 2e9, 1e9, 4e9])
    with pytest.raises(ValueError, match="counts= that add up to at most 2,147,483,647"):
        mx.Mixture("poisson", 2).fit(y, counts=counts, sampler="gibbs", **quick)
    with pytest.raises(ValueError, match="counts= that add up"):
        mx.Mixture("poisson", mx.RandomK()).fit(y, counts=counts, **quick)
    with pytest.raises(ValueError, match="at_bats is 10,000,000,000"):
        mx.BattingMixture(2).fit(counts, at_bats=1e10, **quick)
    with pytest.warns(mx.ConvergenceWarning):  # of so few draws
        fit = mx.Mixture("binomial", 1).fit([3e9, 3.0001e9], trials=1e10, **quick)
    # The posterior sd is 3.2e-6.
    assert fit.summary().loc["p[0]", "mean"] == pytest.approx(0.300005, abs=3e-6)
